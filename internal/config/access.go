package config

import "cmp"

// Caps bounds what the gateway takes on at once.
type Caps struct {
	// Handshakes counts connections that have not logged in. A source is an IPv4 address or an IPv6 /64.
	Handshakes          int `yaml:"handshakes" is:"positive"`
	HandshakesPerSource int `yaml:"handshakes_per_source" is:"positive"`
	Connections         int `yaml:"connections" is:"positive"`
	ConnectionsPerOwner int `yaml:"connections_per_owner" is:"positive"`
	// Channels is for one connection, and apart from its channels also bounds its listeners.
	Channels         int  `yaml:"channels" is:"positive"`
	ChannelsPerOwner int  `yaml:"channels_per_owner" is:"positive"`
	CommandLine      Size `yaml:"command_line" is:"positive"`
	// Starts is how many boxes may be starting.
	Starts int `yaml:"starts" is:"positive"`
}

// longestCommandLine leaves a longer line room in SSH's largest packet, 256 KiB, so that it can be refused in words.
const longestCommandLine Size = 240 << 10

func (c *Caps) check(at *place) {
	if c.CommandLine > longestCommandLine {
		at.key("command_line").failf("SSH has no room for so long a line; write at most %v", longestCommandLine)
	}
}

func (c *Caps) fill() {
	c.Handshakes, c.Connections = cmp.Or(c.Handshakes, 8192), cmp.Or(c.Connections, 16384)
	// By default no one source or owner can take more than half.
	c.HandshakesPerSource = cmp.Or(c.HandshakesPerSource, min(2048, (c.Handshakes+1)/2))
	c.ConnectionsPerOwner = cmp.Or(c.ConnectionsPerOwner, min(4096, (c.Connections+1)/2))
	c.Channels, c.ChannelsPerOwner = cmp.Or(c.Channels, 4096), cmp.Or(c.ChannelsPerOwner, 32768)
	c.CommandLine, c.Starts = cmp.Or(c.CommandLine, longestCommandLine), cmp.Or(c.Starts, 128)
}
