package e2e

import (
	"bufio"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// startPostgres runs a database on the gateway's loopback.
func startPostgres(t *testing.T) (port int) {
	port = freePort()
	id := strings.TrimSpace(docker(t, "run", "--detach", "--network", "host", "--memory", "512m", "--pids-limit", "100", "--user", "postgres", testrig.WorkImage,
		"sh", "-ec", `PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; initdb -NA trust /tmp/db; exec postgres -D /tmp/db -k /tmp -h 127.0.0.1 -p $0`, fmt.Sprint(port)).ok())
	t.Cleanup(func() { docker(t, "rm", "--force", id).ok() })
	return port
}

// servePong answers Redis's PING.
func servePong(t *testing.T) (port int) {
	return serveEach(t, func(conn net.Conn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "+PONG\r\n")
			}
		}
	})
}

// buildResolvers returns the folder of the programs musl and go, which print the address of a name.
func buildResolvers(t *testing.T) string {
	testrig.Need(t, "musl-gcc", "go")
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "c"), `#include <netdb.h>
		#include <stdio.h>
		int main(int n, char **v) {
			struct addrinfo *a; char s[99];
			return getaddrinfo(v[1], 0, 0, &a) || getnameinfo(a->ai_addr, a->ai_addrlen, s, 99, 0, 0, NI_NUMERICHOST) || puts(s) < 0;
		}`)
	writeFile(t, filepath.Join(dir, "main.go"), `package main; import ("fmt"; "net"; "os"); func main() { a, _ := net.LookupHost(os.Args[1]); fmt.Println(a[0]) }`)
	finish(t, command(t, "sh", "-ec", `cd "$0"; musl-gcc -static -o musl -xc c; CGO_ENABLED=0 go build -trimpath -o go main.go`, dir)).ok()
	return dir
}

func TestRealProgramsReachTheNetwork(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	g := s.gatewayFor(t, onDocker, "templates: {default: {image: "+testrig.WorkImage+"}}")
	postgres, redis, built := startPostgres(t), servePong(t), buildResolvers(t)
	g.start()
	box := g.as(alice, "main")
	box.run("", "scp", filepath.Join(built, "musl"), filepath.Join(built, "go"), "box:").ok()
	run := func(script string, arguments ...any) result {
		return box.ssh(noProxySettings + fmt.Sprintf(script, arguments...))
	}
	address := run("dig +short public.localhost").ok()
	run(`n=public.localhost; getent ahostsv4 $n | head -1 | cut -d' ' -f1; dig +short +tcp $n; ./musl $n; ./go $n
		node -e 'dns.resolve4(process.argv[1], (e, a) => console.log(a[0]))' $n`).prints(strings.Repeat(address, 5))
	if !strings.HasPrefix(address, "28.") {
		t.Errorf("the address is %q", address)
	}
	wantPhrases(t, run("dig unlisted.test").ok(), "NXDOMAIN")
	run("ping public.localhost").fails(2, "Network is unreachable")
	wantPhrases(t, run("ping -c1 127.0.0.1").ok(), "1 received")

	testrig.Eventually(t, "the database", func() bool { return run("pg_isready -h public.localhost -p %d", postgres).status == 0 })
	run("psql -h public.localhost -p %d -U postgres -Atc 'select 6 * 7'", postgres).prints("42\n")
	run("redis-cli -h public.localhost -p %d PING", redis).prints("PONG\n")
	run(`node -e 'fetch("%s/hello").then(r => r.text()).then(t => process.stdout.write(t))'`, s.http("public")).prints("hello\n")
	run("npm install --silent --no-audit --no-update-notifier --prefix . --registry %s/npm tiny; ls node_modules", s.http("public")).prints("tiny\n")
	run(`echo '<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>%s/maven</url></mirror></mirrors></settings>' >settings.xml
		echo '<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><packaging>pom</packaging>
			<parent><groupId>example</groupId><artifactId>tiny</artifactId><version>1</version></parent></project>' >pom.xml
		mvn -q -B -s settings.xml validate >&2 && cd .m2/repository/example/tiny/1 && ls *.pom`, s.http("public")).prints("tiny-1.pom\n")
}
