package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func BenchmarkTransfer(b *testing.B) {
	const gib = 1024
	for _, row := range []struct {
		name, work string
		on         target
		target     float64
		move       func(*client, int) side
	}{
		{"exec-up", "1 GiB through exec, up", onDocker, 1.2, execUp},
		{"exec-down", "1 GiB through exec, down", onDocker, 1.2, execDown},
		{"sftp-up", "1 GiB by sftp, up", onDocker, 1.2, sftpUp},
		{"sftp-down", "1 GiB by sftp, down", onDocker, 1.2, sftpDown},
		{"stream-up", "1 GiB up, linked by exec stream", onDockerExec, 0, execUp},
		{"stream-down", "1 GiB down, linked by exec stream", onDockerExec, 0, execDown},
	} {
		contest{name: row.name, work: row.work, baseline: "sshd", rounds: 5, target: row.target, mib: gib}.
			run(b, againstSSHD(row.on, func(c *client) side { return row.move(c.shared(), gib) }))
	}
	contest{name: "far", work: "128 MiB by sftp across 50 ms, down", baseline: "sshd", rounds: 3, mib: 128}.
		run(b, againstSSHD(onDocker, func(c *client) side { return sftpDown(c.farAway().shared(), 128) }))
	contest{name: "small-up", work: "1,000 small files by sftp, up", baseline: "sshd", rounds: 9, target: 1}.
		run(b, againstSSHD(onDocker, func(c *client) side { return smallFiles(c.shared(), true) }))
	contest{name: "small-down", work: "1,000 small files by sftp, down", baseline: "sshd", rounds: 9, target: 1}.
		run(b, againstSSHD(onDocker, func(c *client) side { return smallFiles(c.shared(), false) }))
}

// bigHere and bigThere make the file "big". It is synced, so that no write-back falls in a round.
func (c *client) bigHere(mib int) string {
	file, err := os.Create(filepath.Join(c.dir, "big"))
	must(c.t, err)
	defer file.Close()
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), int64(mib)<<20)
	must(c.t, err)
	must(c.t, file.Sync())
	return file.Name()
}

func (c *client) bigThere(mib int) {
	c.ssh(fmt.Sprintf("head -c %dM /dev/urandom >big && sync big", mib)).ok()
}

func execUp(c *client, mib int) side {
	path := c.bigHere(mib)
	return func() []time.Duration {
		file, err := os.Open(path)
		must(c.t, err)
		defer file.Close()
		cmd := c.plain("ssh", host, "cat >/dev/null")
		cmd.Stdin = file
		times := timed(func() { finish(c.t, cmd).ok() })
		if read, err := file.Seek(0, io.SeekCurrent); err != nil || read != int64(mib)<<20 {
			c.t.Fatalf("ssh read %d bytes: %v", read, err)
		}
		return times
	}
}

func execDown(c *client, mib int) side {
	c.bigThere(mib)
	return func() []time.Duration {
		cmd := c.plain("ssh", host, "cat big") // to /dev/null
		return timed(func() { must(c.t, cmd.Run()) })
	}
}

func sftpUp(c *client, mib int) side {
	c.bigHere(mib)
	return func() []time.Duration {
		times := c.batch("put big")
		c.ssh("stat -c %s big; rm big").prints(fmt.Sprintln(mib << 20))
		return times
	}
}

func sftpDown(c *client, mib int) side {
	c.bigThere(mib)
	return func() []time.Duration {
		times := c.batch("get big")
		c.run("", "sh", "-c", "stat -c %s big; rm big").prints(fmt.Sprintln(mib << 20))
		return times
	}
}

// smallFiles copies a folder of 1,000 files of 1 KiB, to a new name each time: ext4 is slow to use inodes that were just freed.
func smallFiles(c *client, up bool) side {
	const files = 1000
	for i := range files {
		writeFile(c.t, filepath.Join(c.dir, "small", fmt.Sprint(i)), strings.Repeat("x", 1<<10))
	}
	c.batch("put -r small")
	round := 0
	return func() (times []time.Duration) {
		round++
		count := fmt.Sprintf("cat copy%d/* | wc -c", round)
		if up {
			times = c.batch(fmt.Sprintf("put -r small copy%d", round))
			c.ssh(count).prints(fmt.Sprintln(files << 10))
		} else {
			times = c.batch(fmt.Sprintf("get -r small copy%d", round))
			c.run("", "sh", "-c", count).prints(fmt.Sprintln(files << 10))
		}
		return times
	}
}

// farAway returns a client that reaches the server through a relay, which holds all data for 25 ms each way.
func (c *client) farAway() *client {
	to := c.endpoint
	to.port = freePort()
	listener, err := net.Listen("tcp", loopback(to.port))
	must(c.t, err)
	c.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", loopback(c.port))
			if err != nil {
				_ = near.Close()
				continue
			}
			go copyLate(near, far)
			go copyLate(far, near)
		}
	}()
	return newClient(c.t, to)
}

func copyLate(to, from net.Conn) {
	type parcel struct {
		data []byte
		due  time.Time
	}
	onTheWay := make(chan parcel, 4096)
	go func() {
		defer close(onTheWay)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			onTheWay <- parcel{append([]byte(nil), buffer[:n]...), time.Now().Add(25 * time.Millisecond)}
		}
	}()
	for p := range onTheWay {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
	_ = to.Close()
}
