package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"devgate/devbox"
	"devgate/internal/store"
)

const execAdvice = `- Each exec_command starts a new shell, so cd and export do not carry over. Use workdir.
- Commands in one reply run at the same time. If one needs another, join them with && or wait for the result.
- Commands have no input unless you set tty. Prefer options that ask no questions, such as -y.
- Run a server in the foreground of its own session. It keeps running after you answer, so end it unless the user
  wants it.`

const writeAdvice = `- A command that outlasts yield_time_ms keeps running, and you get its session ID. Wait for it with write_stdin and
  empty chars; never start it again. Give a slow build or test suite a long yield_time_ms.`

const (
	// maxScript is what Linux takes as one argument.
	maxScript = 128<<10 - 1
	maxTyped  = 1 << 20

	usualYieldMS  = 10_000
	typingYieldMS = 1_000
	maxYieldMS    = 600_000

	usualOutputTokens = 10_000
	maxOutputTokens   = 64_000
	bytesPerToken     = 4

	interrupt = "\x03"
)

// commandEnv keeps programs from colouring, paging and asking for passwords.
var commandEnv = []string{"NO_COLOR=1", "TERM=dumb", "PAGER=cat", "GIT_PAGER=cat", "GIT_TERMINAL_PROMPT=0"}

// shell runs one run's commands. Its sessions are the open jobs of its conversation and user, so they last from run
// to run.
type shell struct {
	*workspace
	// lent names the user's terminal, if the run was given one.
	lent string
	// maxOutput is the most tokens of output that the model has room for.
	maxOutput int
}

func shellPart(s shell) part {
	return part{prompt: "# Commands", tools: []tool{
		newTool("exec_command", "Runs a shell command. Returns its output and exit code, or a session ID if it is still running.", s.exec).
			advised(execAdvice),
		newTool("write_stdin", "Types into a running session, or just waits for it, and returns its new output.", s.write).
			advised(writeAdvice),
	}}
}

type execArguments struct {
	Cmd             string  `json:"cmd" help:"The shell command."`
	Workdir         string  `json:"workdir,omitempty" help:"The folder to run it in. Default: the working directory."`
	TTY             boolean `json:"tty,omitempty" help:"Give it a terminal, so that write_stdin can type into it."`
	YieldTimeMS     integer `json:"yield_time_ms,omitempty" help:"How long to wait for it to end. Default 10000, at most 600000."`
	MaxOutputTokens integer `json:"max_output_tokens,omitempty" help:"Longer output loses its middle. Default 10000."`
}

func (s shell) exec(call string, a execArguments) (action, error) {
	switch {
	case strings.TrimSpace(a.Cmd) == "":
		return action{}, errors.New("cmd is empty; give a shell command")
	case len(a.Cmd) > maxScript:
		return action{}, fmt.Errorf("cmd is over the limit of %d bytes; put the text in a file with write_file", maxScript)
	case strings.Contains(a.Cmd, "\x00"):
		return action{}, errors.New(`cmd holds a NUL byte, which no shell takes; use printf '\0'`)
	}
	wait, limit := milliseconds(a.YieldTimeMS, usualYieldMS), s.outputLimit(a.MaxOutputTokens)
	start := func(ctx context.Context) (result, error) {
		command, job := devbox.Script(a.Cmd), store.Job{Call: call, Terminal: bool(a.TTY)}
		if command.Env = commandEnv; a.TTY {
			command.PTY = &devbox.PTY{Term: "dumb", Window: devbox.Window{Columns: 160, Rows: 50}}
		}
		var (
			read jobReader
			err  error
		)
		if command.Dir, err = s.resolve(a.Workdir); err == nil {
			read, err = s.startJob(ctx, &job, command, wait, limit)
		}
		if err == nil {
			return s.await(ctx, job, limit, read)
		}
		// The guest refuses a bad folder, so only a failure is worth the trip that asks what is wrong with it.
		if !isFatal(err) {
			if _, why := s.folder(ctx, a.Workdir); why != nil {
				err = fmt.Errorf("cannot run the command there: %w; give another workdir", why)
			}
		}
		return result{}, err
	}
	reattach := func(ctx context.Context) (result, error) {
		switch job, found, err := s.jobOfCall(ctx, call); {
		case err != nil:
			return result{}, err
		case found:
			return s.await(ctx, job, limit, s.reader(ctx, job, wait, limit))
		}
		return start(ctx)
	}
	return action{kind: KindExecute, title: "$ " + clip(a.Cmd, 1000), do: start, reattach: reattach, recordsStart: true}, nil
}

func milliseconds(yield integer, usual int) time.Duration {
	return time.Duration(yield.within(usual, maxYieldMS)) * time.Millisecond
}

type writeArguments struct {
	SessionID       integer `json:"session_id" help:"The session ID that exec_command returned."`
	Chars           string  `json:"chars,omitempty" help:"What to type; end a line with \\n. Empty to wait. \\u0003 is Ctrl-C, and also ends a session without a tty."`
	YieldTimeMS     integer `json:"yield_time_ms,omitempty" help:"How long to wait for it to end. Default 1000 after typing and else 10000, at most 600000."`
	MaxOutputTokens integer `json:"max_output_tokens,omitempty" help:"Longer output loses its middle. Default 10000."`
}

func (s shell) write(_ string, a writeArguments) (action, error) {
	if len(a.Chars) > maxTyped {
		return action{}, fmt.Errorf("chars is over the limit of %d bytes; put the text in a file with write_file", maxTyped)
	}
	what, yield := fmt.Sprintf("session %d", a.SessionID), usualYieldMS
	isLent := s.lent != "" && a.SessionID == lentSession
	if isLent {
		what = "the terminal " + s.lent
	}
	title := "Wait for " + what
	if a.Chars != "" {
		title, yield = fmt.Sprintf("Type %.200q in %s", a.Chars, what), typingYieldMS
	}
	wait, limit := milliseconds(a.YieldTimeMS, yield), s.outputLimit(a.MaxOutputTokens)
	use := func(ctx context.Context, chars string) (result, error) {
		if isLent {
			return s.useLent(ctx, chars, wait, limit)
		}
		job, err := s.session(ctx, int64(a.SessionID))
		if err != nil {
			return result{}, err
		}
		if err := s.typeInto(ctx, job, chars); err != nil {
			return result{}, err
		}
		return s.await(ctx, job, limit, s.reader(ctx, job, wait, limit))
	}
	return action{
		kind: KindExecute, title: title, lane: what,
		do: func(ctx context.Context) (result, error) { return use(ctx, a.Chars) },
		reattach: func(ctx context.Context) (result, error) {
			r, err := use(ctx, "")
			if a.Chars != "" {
				r.output += "\n[The gateway restarted during this call, so the chars may or may not have been typed.]"
			}
			return r, err
		},
	}, nil
}

func (s shell) outputLimit(tokens integer) int {
	return min(tokens.within(usualOutputTokens, maxOutputTokens), s.maxOutput) * bytesPerToken
}

func (s shell) session(ctx context.Context, number int64) (store.Job, error) {
	jobs, err := s.openJobs(ctx)
	if err != nil {
		return store.Job{}, err
	}
	jobs = slices.DeleteFunc(jobs, func(job store.Job) bool { return job.Conversation != s.conversation || job.User != s.box.User() })
	if i := slices.IndexFunc(jobs, func(job store.Job) bool { return job.Number == number }); i >= 0 {
		return jobs[i], nil
	}
	open := make([]int64, len(jobs))
	for i, job := range jobs {
		open[i] = job.Number
	}
	return store.Job{}, fmt.Errorf("session %d has ended or never was; the open sessions are %v, and exec_command starts another", number, open)
}

var errMaybeTyped = errors.New("the link to the box dropped, so this may or may not have been typed; look with empty chars")

func (s shell) typeInto(ctx context.Context, job store.Job, chars string) error {
	switch {
	case chars == "":
		return nil
	case !job.Terminal && chars == interrupt:
		return s.killJob(ctx, job)
	case !job.Terminal:
		return errors.New(`this session has no input; end it with chars "\u0003", and run the command with tty set to true`)
	}
	err := s.once(ctx, func() error { return s.box.WriteJob(ctx, job.ID, []byte(chars)) })
	switch {
	case errors.Is(err, devbox.ErrLinkLost):
		return errMaybeTyped
	case errors.Is(err, fs.ErrNotExist):
		return nil // reading says what became of the session
	case err == nil || isFatal(err):
		return err
	}
	return fmt.Errorf("%w; see with empty chars whether the session has ended", err)
}

// await reports on a job once it has ended or the time is up.
func (s shell) await(ctx context.Context, job store.Job, limit int, read jobReader) (result, error) {
	began := time.Now()
	out, err := read()
	switch {
	case ctx.Err() != nil:
		return s.lastWords(job, limit), context.Cause(ctx)
	case errors.Is(err, fs.ErrNotExist):
		job.Closed = true
		return result{job: &job}, errors.New("the box has no record of this command, as after a restart, so it is not " +
			"running and its outcome is unknown; check what it did before you repeat it")
	case err != nil:
		return result{}, err
	}
	if out.Exit != nil && out.Exit.Code != 0 {
		// A box that stops ends its commands first. That is no failure of theirs.
		if err := s.checkRunning(ctx); errors.Is(err, errStopped) {
			return result{output: "Output:\n" + outputText(out, job.Terminal)}, err
		}
	}
	job.Seen, job.Closed = out.Next, out.Exit != nil
	r := result{job: &job, command: &CommandState{Session: job.Number}, kept: out.Exit == nil}
	state := fmt.Sprintf("Process running with session ID %d", job.Number)
	if out.Exit != nil {
		state = exited(*out.Exit)
		r.command, r.failed = &CommandState{Exit: &out.Exit.Code}, out.Exit.Code != 0
		// Not sooner, or a crash would lose the result.
		r.recorded = func() { s.forgetJobs(ctx, job.ID) }
		// A terminal is listed for as long as the guest keeps it, and long output takes its memory or a file.
		if !job.Terminal && out.File == "" && out.Next <= int64(limit) {
			r.recorded, r.kept = func() { s.forgetLater(job.ID) }, true
		}
	}
	heading := fmt.Sprintf("%s\nWall time: %.1f seconds\nOutput:\n", state, time.Since(began).Seconds())
	r.output, r.command.OutputAt = heading+outputText(out, job.Terminal), len(heading)
	return r, nil
}

func exited(exit devbox.Exit) string {
	text := fmt.Sprintf("Process exited with code %d", exit.Code)
	if exit.Signal != "" {
		text += " (signal " + asText(clip(exit.Signal, 20)) + ")"
	}
	return text
}

// lastWords returns what an interrupted job has written, which often shows why it was slow.
func (s shell) lastWords(job store.Job, limit int) result {
	ctx, cancel := context.WithTimeout(s.box.Context(), time.Second)
	defer cancel()
	out, err := s.readJob(ctx, job, 0, limit)
	if err != nil {
		return result{}
	}
	return result{output: "Output:\n" + outputText(out, job.Terminal)}
}

func outputText(out devbox.JobOutput, terminal bool) string {
	text := string(out.Head)
	if out.Omitted > 0 {
		where := ""
		if out.File != "" {
			where = "; the whole output is in " + clip(out.File, maxPath)
		}
		text += fmt.Sprintf("\n[%d bytes left out%s]\n%s", out.Omitted, where, out.Tail)
	}
	if terminal {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	// By lines, so that a sequence without an end hides no more than one.
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if strings.Contains(line, "\x1b") {
			lines[i] = ansi.Strip(asText(line))
		}
	}
	return strings.Join(lines, "\n")
}

// runToEnd runs a script of the gateway's as the call, or waits for the one that the last gateway started so.
// starting is called before a start.
func (s shell) runToEnd(ctx context.Context, call, script string, patience time.Duration, starting func() error) (result, error) {
	limit := s.outputLimit(0)
	job, found, err := s.jobOfCall(ctx, call)
	if found {
		// A box that has restarted has lost it, and it is run again.
		if _, err = s.readJob(ctx, job, 0, 2); errors.Is(err, fs.ErrNotExist) {
			found, err = false, s.closeJob(ctx, job)
		}
	}
	read := s.reader(ctx, job, patience, limit)
	if err == nil && !found {
		command := devbox.Script(script)
		job, command.Dir, command.Env = store.Job{Call: call}, s.dir, commandEnv
		if err = starting(); err == nil {
			read, err = s.startJob(ctx, &job, command, patience, limit)
		}
	}
	if err != nil {
		return result{}, err
	}
	return s.await(ctx, job, limit, read)
}
