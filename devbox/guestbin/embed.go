//go:build embedguest

package guestbin

import "embed"

// `make build` fills bin.
//
//go:embed bin
var embedded embed.FS
