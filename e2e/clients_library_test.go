package e2e

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"devgate/internal/testing/testrig"
)

// debianPython returns the command of a Python that has Debian's package of the module.
func debianPython(t *testing.T, module string) []string {
	t.Helper()
	if _, err := os.Stat("/usr/lib/python3/dist-packages/" + module); err != nil {
		testrig.Skip(t, "python3-"+module+" is not installed; `make test` installs it")
	}
	return []string{"/usr/bin/python3", "-I", "-W", "ignore"}
}

// currentParamiko returns the command of a Python that has a recent release of paramiko.
func currentParamiko(t *testing.T) []string {
	t.Helper()
	testrig.Need(t, "python3")
	return []string{"PYTHONPATH=" + cachedClient(t, "paramiko"), "python3"}
}

// runLibraryScript runs a script of testdata/clients, which copies the file "sample" into the box's folder dir and back.
func runLibraryScript(t *testing.T, box *client, python []string, script, dir string) result {
	t.Helper()
	path, err := filepath.Abs("testdata/clients/" + script)
	must(t, err)
	writeFile(t, filepath.Join(box.dir, "sample"), string(sampleBytes(sampleSize)))
	r := box.run("", "env", append(python, path,
		strconv.Itoa(box.port), box.login, box.keyFile, pinHostKey(t, box, knownHostName(box)), dir)...)
	r.ok()
	wantInBox(box, dir+"/sample", sampleBytes(sampleSize))
	box.run("", "cmp", "sample", "back").ok()
	return r
}

func useDebianParamiko(t *testing.T, box *client) {
	useParamiko(t, box, debianPython(t, "paramiko"), "paramiko-debian", "")
}

func useCurrentParamiko(t *testing.T, box *client) {
	useParamiko(t, box, currentParamiko(t), "paramiko-current", "with one service request: b'let in\\n'\n")
}

// useParamiko expects last as the script's last output, which depends on the release.
func useParamiko(t *testing.T, box *client, python []string, dir, last string) {
	writeKey(t, filepath.Join(box.dir, "unknown_key"))
	runLibraryScript(t, box, python, "use_paramiko.py", dir).prints(`exec: b'INPUT' b'complaint\n' 3
terminal: b'40 100\r\n'
listing: [('sample', '0o100640')]
missing file: FileNotFoundError
remote and local forward: b'there and back'
an unknown key first: refused
` + last)
}

func useAsyncSSH(t *testing.T, box *client) {
	runLibraryScript(t, box, debianPython(t, "asyncssh"), "use_asyncssh.py", "asyncssh").prints(`exec: 'INPUT' 'complaint\n' 3
signal: TERM
terminal: '40 100\r\n' '50 120\r\n'
link: sample
sessions at once: True
remote and local forward: b'there and back'
`)
	box.ssh("readlink asyncssh/link && cmp asyncssh/sample asyncssh/by-scp").prints("sample\n")
}

func useGoClient(t *testing.T, box *client) {
	conn, err := box.dial()
	must(t, err)
	defer conn.Close()
	files, err := sftp.NewClient(conn, sftp.UseConcurrentWrites(true))
	must(t, err)
	data := sampleBytes(sampleSize)
	must(t, files.MkdirAll("go-client/deep"))
	putFile(t, files, "go-client/deep/new", data)
	must(t, files.PosixRename("go-client/deep/new", "go-client/sample"))
	must(t, files.Symlink("sample", "go-client/link"))
	wantInBox(box, "go-client/link", data)

	file, err := files.Open("go-client/sample")
	must(t, err)
	var back bytes.Buffer
	_, err = io.Copy(&back, file)
	must(t, err)
	if !bytes.Equal(back.Bytes(), data) {
		t.Error("the file came back changed")
	}

	session, err := conn.NewSession()
	must(t, err)
	session.Stdin = bytes.NewReader(data)
	out, err := session.Output("cmp - go-client/sample && echo same; exit 3")
	if exit := new(ssh.ExitError); !errors.As(err, &exit) || exit.ExitStatus() != 3 || string(out) != "same\n" {
		t.Errorf("got %q and %v, want \"same\\n\" and status 3", out, err)
	}

	must(t, files.RemoveAll("go-client"))
	if _, err := files.Stat("go-client"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after its removal, stat of the folder gives %v", err)
	}
}

func putFile(t *testing.T, files *sftp.Client, path string, content []byte) {
	t.Helper()
	file, err := files.Create(path)
	must(t, err)
	_, err = file.ReadFrom(bytes.NewReader(content))
	must(t, err)
	must(t, file.Close())
}
