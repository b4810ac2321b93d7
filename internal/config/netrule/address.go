package netrule

import "net/netip"

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
	shared     = netip.MustParsePrefix("100.64.0.0/10") // carrier-grade NAT, and VPNs
	reserved   = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("192.0.0.0/24"), netip.MustParsePrefix("192.0.2.0/24"),
		netip.MustParsePrefix("192.88.99.0/24"), netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("224.0.0.0/3"),
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's services for its machines
		netip.MustParsePrefix("2001::/23"),        // Teredo among them
		netip.MustParsePrefix("2001:db8::/32"), netip.MustParsePrefix("3fff::/20"),
	}
)

// Behind returns the IPv4 address that an IPv6 address leads to, or else the address itself.
func Behind(address netip.Addr) netip.Addr {
	address = address.WithZone("").Unmap()
	switch bytes := address.As16(); {
	case nat64.Contains(address):
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case sixToFour.Contains(address):
		return netip.AddrFrom4([4]byte(bytes[2:6]))
	}
	return address
}

// Scope returns "" for a public address, and else loopback, link-local, private or reserved.
func Scope(address netip.Addr) string {
	switch address = Behind(address); {
	case address.IsLoopback(), address.IsUnspecified():
		return "loopback"
	case address.IsLinkLocalUnicast():
		return "link-local"
	case address.IsPrivate(), shared.Contains(address):
		return "private"
	case !address.Is4() && !globalIPv6.Contains(address):
		return "reserved"
	}
	for _, prefix := range reserved {
		if prefix.Contains(address) {
			return "reserved"
		}
	}
	return ""
}
