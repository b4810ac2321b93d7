//go:build !linux

package transport

import (
	"net"
	"time"
)

// acknowledgeNow needs Linux's TCP_QUICKACK.
func acknowledgeNow(net.Conn) {}

// roundTrip needs Linux's TCP_INFO.
func roundTrip(net.Conn) time.Duration { return 0 }
