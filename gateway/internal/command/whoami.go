package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"

	"devgate/keys/sshconfig"
)

func whoamiCommand() spec {
	return spec{name: "whoami", summary: "Show your owner, key and thread.", anyThread: true, define: plain(whoami)}
}

func whoami(_ context.Context, c *call) error {
	role := "user"
	if c.Identity.Admin {
		role = "admin"
	}
	if c.json {
		return c.printJSON(map[string]string{
			"owner": c.ref.Owner, "role": role, "fingerprint": c.Identity.Fingerprint, "thread": c.ref.Thread,
		})
	}
	return c.printTable([][]string{
		{"Owner", c.ref.Owner}, {"Role", role}, {"Key", c.Identity.Fingerprint}, {"Thread", c.ref.Thread},
	})
}

func sshConfigCommand() spec {
	return spec{name: "ssh-config", summary: "Print entries for your ~/.ssh/config.", anyThread: true, define: plain(printSSHConfig)}
}

func printSSHConfig(_ context.Context, c *call) error {
	host, port, err := net.SplitHostPort(cmp.Or(c.Config.Get().PublicAddress, c.LocalAddress))
	if err != nil {
		return err
	}
	entries := sshconfig.Entries{Host: host, Port: port, Thread: c.ref.Thread}
	knownHost := sshconfig.KnownHost(host, port, c.HostKey)
	text := fmt.Sprintf("# The gateway's line for known_hosts:\n# %s\n%s", knownHost, entries)
	if c.json {
		return c.printJSON(map[string]any{
			"host": host, "port": entries.PortNumber(), "host_key": c.HostKey, "known_hosts": knownHost, "config": text,
		})
	}
	_, err = io.WriteString(c.Stdout, text)
	return err
}
