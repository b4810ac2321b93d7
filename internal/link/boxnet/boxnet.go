// Package boxnet says how the programs in a box find the proxy, and come to trust the gateway's certificate authority.
package boxnet

import (
	"net/netip"
	"os"
)

const (
	// Address is where the guest serves HTTP and SOCKS5. The port is above those that Linux hands out.
	Address = "127.0.0.1:61080"
	// AuthorityFile holds the gateway's certificate alone.
	AuthorityFile = "/etc/ssl/devgate-ca.pem"
	// UsualBundle is where most programs look for the authorities to trust.
	UsualBundle = "/etc/ssl/certs/ca-certificates.crt"
	// SSHAgent is the User-Agent of the guest's ProxyCommand, which shows a refusal itself.
	SSHAgent = "devgate-connect"
)

// A box whose traffic is redirected has the address Own, and gets others in Told for the names that it looks up.
// That range is public, so a program's own guard against private addresses passes it, and it has no hosts on the internet.
var (
	Told       = netip.MustParsePrefix("28.0.0.0/8")
	Own        = netip.MustParseAddr("28.0.0.1")
	NameServer = netip.MustParseAddr("28.0.0.53")
	// ResolvConf has no search list, since the gateway's resolver applies its own.
	ResolvConf = "nameserver " + NameServer.String() + "\n"
)

// Bundles returns the files of trusted authorities that this system has, the most usual first.
func Bundles() []string {
	var found []string
	for _, path := range []string{UsualBundle, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"} {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			found = append(found, path)
		}
	}
	return found
}

// SSHConfig returns the lines that send ssh through the proxy, by way of the guest at this path.
func SSHConfig(guest string) string {
	return "Host *\n\tProxyCommand " + guest + " connect '%h' %p\n"
}
