package gateway

import "testing"

func TestWhatRsyncScpAndGitSendIsATransfer(t *testing.T) {
	for _, line := range []string{
		"rsync --server -logDtpre.iLsfxCIvu . dir/", "rsync --server --sender -vlogDtprze.iLsfxCIvu . ~/a*",
		`rsync --server -e.LsfxCIvu . Bob\'s\ \(new\)\ file\;\ \#2`, "rsync --server -e.LsfxCIvu --log-format=%i . a#b",
		"scp -t .", "scp -f a", "scp -v -r -p -d -t -- -dir", "scp -rf $HOME/{a,b}.txt", "scp -pf ${HOME}/a", `scp -t "a; b"`,
		"git-upload-pack 'repo'", `git-receive-pack 'Bob'\''s $(repo); #1'`, "git-upload-archive 'repo'", "git upload-pack 'repo'",
		"scp -t caf\xe9", `scp -t a\ #1`, "scp -t Icon\r", "git-upload-pack 'a\\\nb'",
	} {
		if !isTransfer(line) {
			t.Errorf("%q is not taken as a transfer", line)
		}
	}
}

func TestNoOtherCommandPassesAsATransfer(t *testing.T) {
	for _, line := range []string{
		"", "ls", "rsync -a a b", "rsync --serverx .", "scp a b", "scp -r a b", "git status", "git-upload-packs x", "X=1 scp -t .",
		"id\nscp -t .", "scp -t .; id", "scp -t . && id", "scp -t . | sh", "scp -t . & id", "scp -t .\nid", "scp -t . > file", "scp -f <(id)",
		"scp -t $(id)", "scp -t `id`", `scp -t "$(id)"`, "scp -t \"`id`\"", "scp -t $[a]", `scp -t "'"; id; "'"`, `scp -t '\'; id #'`,
		`scp -t $'\''; id #'`, "scp -t 'open", `scp -t \\; id`,
		// A quote in a comment opens nothing.
		"scp -t . #'\nid #'", "scp -t .\t#'\nid\t#'",
		// A shell joins these lines before it reads them.
		"scp -t \"$\\\n(id)\"", "scp -t . \\\n#'\nid #'",
		// A CR is no part of a line's end.
		"scp -t . \\\r\nid",
		// Within braces, bash has quotes and commands of its own.
		`scp -t "${a:-"'"}"; id; : "'"'"'`, `scp -t "${ id; }"`, `scp -t ${a:='$(id)'} ${a@P}`,
	} {
		if isTransfer(line) {
			t.Errorf("%q is taken as a transfer", line)
		}
	}
}
