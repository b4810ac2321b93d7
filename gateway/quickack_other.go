//go:build !linux

package gateway

import "net"

// acknowledgeNow needs Linux's TCP_QUICKACK.
func acknowledgeNow(net.Conn) {}
