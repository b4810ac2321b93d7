package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

func TestRemovingAKeyEndsItsLoginsAndRunsAndNoOthers(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.stop()
	a.listKeys(map[string]string{"ca": `cert-authority,owners="alice"`, "revoked": `owner="alice"`, "demoted": `owner="alice"`})
	for serial, name := range []string{"kept-cert", "revoked-cert"} {
		a.newKey(name)
		a.sign(a.path("keys", name+".pub"), "-n", "alice", "-V", "-5m:+1h", "-z", fmt.Sprint(serial+1))
	}
	a.sign(a.path("state", "host_key.pub"), "-h", "-n", "gateway.example")
	writeFile(t, a.path("revoked"), "")
	a.configure("{revoked_keys: revoked, host_certificate: state/host_key-cert.pub}")
	a.start()

	a.as(aliceLaptop, "agent").run(a.newKey("child"), "ssh", host, "key add").prints(a.fingerprint("child") + "\n")
	a.agent.run(a.newKey("added"), "ssh", host, "key add").ok()
	a.as("added", "agent").run(a.newKey("grandchild"), "ssh", host, "key add").ok()
	a.as("kept-cert", "agent").run(a.newKey("lasting"), "ssh", host, "key add").fails(1, "a certificate cannot add keys")
	a.agent.ssh("key rm "+a.fingerprint(aliceLaptop)).fails(1, "only its operator")
	wantPhrases(t, a.agent.ssh("key ls").ok(), "file, line 1", "in use", a.fingerprint("grandchild")+"  added")

	a.model.Script(modeltest.Forever(modeltest.Hang("thinking", nil)))
	kept, ended := []string{alice, "kept-cert"}, []string{aliceLaptop, "child", "grandchild", "revoked", "revoked-cert", "demoted"}
	runs, logins := map[string]string{}, map[string]*liveRun{}
	for _, key := range append(kept, ended...) {
		runs[key] = strings.TrimSpace(a.as(key, "agent").ssh("run --detach --conversation " + key + " work").ok())
	}
	a.kill()
	a.start()
	for key := range runs {
		logins[key] = (&agentRig{gateway: a.gateway, agent: a.as(key, "default")}).startRun("echo in; cat")
	}
	for _, login := range logins {
		testrig.Eventually(t, "a login", func() bool { return login.stdout.String() == "in\n" })
	}

	a.agent.ssh("key rm "+a.fingerprint("added")).fails(0, a.fingerprint("grandchild"))
	listed := strings.NewReplacer(`owner="alice" `+a.publicKey(aliceLaptop), "", `"alice" `+a.publicKey("demoted"), `"alice",threads="ci-*" `+a.publicKey("demoted"))
	writeFile(t, a.path("authorized_keys"), listed.Replace(readFile(t, a.path("authorized_keys"))))
	a.agent.ssh("whoami").ok()
	// What could last be read counts for those who are in, also against them.
	must(t, os.Rename(a.path("authorized_keys"), a.path("away")))
	writeFile(t, a.path("spec"), "serial: 2\nkey: "+a.publicKey("revoked"))
	finish(t, command(t, "ssh-keygen", "-k", "-f", a.path("revoked"), "-s", a.path("keys", "ca.pub"), a.path("spec"))).ok()
	for _, key := range ended {
		logins[key].wait().fails(255, "devgate: ", "key")
	}
	must(t, os.Rename(a.path("away"), a.path("authorized_keys")))
	own := a.link(alice, "agent")
	for _, key := range ended {
		own.do("runs attach "+runs[key]).fails(1, "the key that started it was removed")
	}
	for _, key := range kept {
		wantPhrases(t, own.do("runs show --json "+runs[key]).ok(), `"status":"running"`)
		fmt.Fprintln(logins[key].stdin, "still")
		testrig.Eventually(t, key+"'s login to answer", func() bool { return logins[key].stdout.String() == "in\nstill\n" })
		logins[key].disconnect()
	}
	a.as("revoked-cert", "agent").run("", "ssh", "-o", "LogLevel=INFO", host, "whoami").fails(255, "is revoked")
	a.agent.run(a.publicKey("revoked"), "ssh", host, "key add").fails(1, "known already")

	writeFile(t, a.path("trusted"), "@cert-authority gateway.example "+a.publicKey("ca"))
	a.agent.run("", "ssh", "-o", "UserKnownHostsFile="+a.path("trusted"), "-o", "HostKeyAlias=gateway.example", host, "whoami").ok()
	a.wantAudit(
		[]string{"event=login", "key=" + a.fingerprint("kept-cert"), "certificate=test", "serial=1", "authority=" + a.fingerprint("ca")},
		[]string{"event=key.removed", "fingerprint=" + a.fingerprint("grandchild")},
		[]string{"event=refusal", "action=run", "key=" + a.fingerprint("child")},
		[]string{"event=command.started", "line=echo in; cat", "box="},
	)
}

func TestRestrictionsHoldInTheBoxAndTheGatewaysCommands(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.listKeys(map[string]string{
		"ci": `owner="alice",threads="ci,default",no-user-rc,environment="WHO=ci"`, "far": `from="192.0.2.0/24"`, "near": `from="127.0.0.0/8"`,
	})
	a.box.ssh("mkdir -p .ssh && echo 'echo rc' >.ssh/rc").ok()
	a.box.ssh("true").prints("rc\n")
	a.as("ci", "default").ssh("echo $WHO").prints("ci\n")
	a.as("far", "agent").run("", "ssh", "-o", "LogLevel=INFO", host, "whoami").fails(255, "may not log in from 127.0.0.1")
	a.as("near", "agent").ssh("key ls").fails(1, "with restrictions")

	ci := a.link("ci", "agent")
	ci.do("exec echo $WHO").prints("ci\n")
	a.model.Script(modeltest.Text("done"))
	run, _ := runEvents(t, ci.do("run --rm --json --thread ci work").ok())
	wantPhrases(t, ci.do("snapshot ls").ok()+ci.do("runs show "+run.Run).ok(), run.Run+"  ci.rm-")
	a.agent.ssh("box create a-hidden").ok()
	if page := ci.do("box ls --limit 1"); !strings.Contains(page.stdout, "default") || page.stderr != "" {
		t.Errorf("the page is %v", page)
	}
}

func TestAnAdminDisablesRenamesAndRemovesOwners(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat", "owners: {bob: {limits: {boxes: 5}}}")
	root, bobs := a.link(admin, "agent"), a.link(bob, "agent")
	bobs.do("exec echo work >file").ok()
	bobs.do("snapshot create saved").ok()
	bobs.send("key add", a.newKey("added")).ok()
	bobs.send("secret set token --host example.com", "value").ok()
	a.box.ssh("true").ok()
	root.do("box ls --all --limit 1").fails(0, "--after alice/default")
	wantPhrases(t, root.do("box ls --all --json --after alice/default").ok()[:50], `"owner":"bob"`)

	a.model.Script(modeltest.Forever(modeltest.Hang("thinking", nil)))
	run := strings.TrimSpace(bobs.do("run --detach work").ok())
	wantPhrases(t, root.do("runs ls --all").ok(), "bob    "+run)
	root.do("owner disable bob").ok()
	if err := bobs.Wait(); os.IsTimeout(err) {
		t.Fatal("a disabled owner's connection stays")
	}
	wantPhrases(t, root.do("box show --json --owner bob").ok(), `"state":"stopped"`)
	root.do("runs attach --owner bob "+run).fails(1, "disabled the owner bob")
	a.kill()
	a.start()
	root = a.link(admin, "agent")
	a.as("added", "agent").run("", "ssh", "-o", "LogLevel=INFO", host, "whoami").fails(255, "bob is disabled")
	wantPhrases(t, root.do("owner ls --json").ok(), `{"name":"bob","role":"user","disabled":true,"keys":2,"connections":0,"boxes":1,"snapshots":1,"runs":1}`)
	root.do("owner enable bob").ok()
	root.do("owner disable admin").fails(1, "lock yourself out")
	root.do("owner rm --force admin").fails(1, "lock yourself out")

	root.do("owner rename bob alice").fails(1, "--merge")
	root.do("owner rename --merge bob alice").fails(1, "both owners have a box for the thread default")
	login := (&agentRig{gateway: a.gateway, agent: a.as(bob, "default")}).startRun("echo in; cat")
	testrig.Eventually(t, "a login", func() bool { return login.stdout.String() == "in\n" })
	root.do("owner rename bob robert").fails(0, `write owner="robert" on line 3`, "change owners.bob in the config")
	login.wait().fails(255, "renamed the owner bob to robert")
	writeFile(t, a.path("authorized_keys"), strings.Replace(a.authorizedKeys(), `"bob"`, `"robert"`, 1))
	robert := a.link("added", "agent")
	robert.do("exec cat file").prints("work\n")
	wantPhrases(t, robert.do("snapshot ls").ok()+robert.do("runs ls").ok()+robert.do("secret ls").ok(), "saved", run, "token")

	root.do("owner rm robert").fails(1, "boxes: 1", "secrets: 1", "--force")
	root.do("owner rm --force robert").fails(0, "remove line 3", "stays disabled")
	a.as(bob, "agent").ssh("whoami").fails(255, "Permission denied")
	if left, err := os.ReadDir(a.path("state", "snapshots")); err != nil || len(left) > 0 {
		t.Errorf("the snapshots' folder has %v, %v", left, err)
	}
	root.do("owner enable robert").ok()
	wantPhrases(t, root.do("owner ls --json --owner robert").ok(), `"keys":1,`, `"boxes":0,"snapshots":0,"runs":0`)
	a.wantAudit([]string{"event=admin", "owner=admin", "action=owner rm", "target=robert"})
}

func TestACapRefusesInWordsAndSparesOthers(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal, "caps: {handshakes_per_source: 3, connections_per_owner: 2, channels: 2, channels_per_owner: 3, command_line: 1KiB}")
	first, second := g.link(alice, "agent"), g.link(alice, "agent")
	g.as(alice, "agent").ssh("whoami").fails(75, "caps.connections_per_owner")
	g.as(bob, "agent").ssh("run "+strings.Repeat("x", 1024)).fails(2, "caps.command_line")
	for i, row := range []struct {
		link
		want string
	}{{first, "<nil>"}, {first, "<nil>"}, {first, "caps.channels)"}, {second, "<nil>"}, {second, "caps.channels_per_owner"}} {
		if _, err := row.NewSession(); !strings.Contains(fmt.Sprint(err), row.want) {
			t.Errorf("channel %d gave %v", i, err)
		}
	}
	first.Close()
	second.Close()

	for range 3 {
		silent, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", loopback(g.port))
		must(t, err)
		defer silent.Close()
		_, err = silent.Read(make([]byte, 1))
		must(t, err)
	}
	g.as(bob, "agent").run("", "ssh", "-b", "127.0.0.2", host, "whoami").fails(255, "caps.handshakes_per_source")
	g.as(bob, "agent").ssh("whoami").ok()
	g.as(stranger, "agent").ssh("whoami").fails(255)
	g.wantAudit([]string{"event=refusal", "from=127.0.0.2:", "reason=your address has 3"}, []string{"event=refusal", "owner=alice", "action=channel"})
}
