"""Gives a real model each task through a gateway of its own, and prints the score."""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tasks import TASKS

CONTEXT_WINDOW = 8192
MOST_TOKENS_A_REPLY = 400
START_SECONDS = 300


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(command, log, is_ready):
    # In its own process group, so that a gateway is still there to remove its boxes after a Ctrl-C.
    with log.open("w") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"a server did not start; the end of {log} is:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield
    finally:
        server.terminate()
        server.wait()


@contextlib.contextmanager
def model_server(options):
    """Yields the gateway's `models`. With none, the gateway takes its model from the environment."""
    if not options.gguf:
        yield {}
        return
    port = free_port()

    def is_ready():
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
                return True
        except OSError:
            return False

    command = ["nice", "-n", "15", "llama-server", "--model", options.gguf, "--host", "127.0.0.1", "--port", port]
    command += ["--ctx-size", CONTEXT_WINDOW, "--n-predict", MOST_TOKENS_A_REPLY, "--parallel", 1, "--temp", 0]
    command += ["--threads", options.threads or -1, "--jinja", "--reasoning", "off"]
    with serving(map(str, command), options.out / "llama-server.log", is_ready):
        url = f"http://127.0.0.1:{port}/v1"
        yield {"default": {"base_url": url, "model": options.gguf.stem, "context_window": CONTEXT_WINDOW}}


class Gateway:
    def __init__(self, folder):
        self.ssh_config = folder / "state" / "ssh_config"

    def ssh(self, line, stdin="", **streams):
        command = ["ssh", "-F", self.ssh_config, "-o", "BatchMode=yes", "devgate", line]
        return subprocess.run(command, input=stdin, text=True, **(streams or {"capture_output": True}))

    def must(self, line, stdin=""):
        result = self.ssh(line, stdin)
        if result.returncode:
            sys.exit(f"`{line}` failed with status {result.returncode}:\n{result.stderr}")

    @contextlib.contextmanager
    def box(self, task):
        """Makes a box with the task's files, on the thread of its name."""
        manifest = {"workspace": {path: {"content": text} for path, text in task.files.items()}}
        try:
            self.must(f"box create --manifest - {task.name}", json.dumps(manifest))
            yield
        finally:
            self.ssh(f"box rm --force {task.name}")

    def passes(self, task):
        result = self.ssh(f"exec --thread {task.name} --timeout 1m {task.check_command()}")
        if result.returncode not in (0, 1, 124):
            sys.exit(f"the check of {task.name} did not run:\n{result.stderr}")
        return result.returncode == 0


@contextlib.contextmanager
def gateway(options, models):
    with tempfile.TemporaryDirectory(prefix="devgate-eval-") as name:
        folder = Path(name)
        config = {
            "listen": f"127.0.0.1:{free_port()}",
            "state_dir": "state",
            # A model's commands get neither this machine's files nor a network.
            "backends": {"local": {"isolation": "bubblewrap"}},
            "templates": {"default": {"backend": "local", "network": {"mode": "none"}}},
            "models": models,
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        g = Gateway(folder)
        command = [options.program, "serve", "--config", folder / "config.yaml"]
        with serving(command, options.out / "gateway.log", g.ssh_config.exists):
            yield g


def prove_check(g, task):
    with g.box(task):
        if g.passes(task):
            sys.exit(f"the check of {task.name} passes with nothing done")
        g.must(f"exec --thread {task.name} {task.solution}")
        if not g.passes(task):
            sys.exit(f"the check of {task.name} fails its own solution")


def attempt(g, task, options):
    """Returns whether the run passed, and its row of the table."""
    events, log = options.out / f"{task.name}.jsonl", options.out / f"{task.name}.log"
    flags = f"--thread {task.name} --json --max-turns {options.max_turns} --timeout {options.timeout}"
    with g.box(task), events.open("w") as stdout, log.open("w") as stderr:
        began = time.monotonic()
        run = g.ssh(f"run {flags} --check {task.check_command()} -- {task.prompt}", stdout=stdout, stderr=stderr)
        seconds, solved = time.monotonic() - began, g.passes(task)
    lines = [json.loads(line) for line in events.read_bytes().splitlines()]
    if not lines or lines[-1].get("type") != "run.finished":
        sys.exit(f"the run of {task.name} did not finish:\n{log.read_text()}")
    passed, last = run.returncode == 0, lines[-1]
    if passed and not solved:
        sys.exit(f"the run of {task.name} gave status 0, yet its check fails; see {log}")
    if last.get("error", {}).get("code") in ("no_model", "model_failed") and not last["usage"]["input_tokens"]:
        sys.exit(f"the model never answered, so there is no score: {last['error']['message']}")
    result = "passed" if passed else last["error"]["code"] + (", yet solved" if solved else "")
    calls = sum(line["type"] == "tool.started" for line in lines)
    usage = last["usage"]
    return passed, row(task.name, result, calls, usage["input_tokens"], usage["output_tokens"], round(seconds))


def row(*cells):
    return "{:<16}{:<26}{:>6}{:>11}{:>6}{:>9}".format(*cells)


def main():
    parser = argparse.ArgumentParser(prog="make test-model ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TASK", help="run only these tasks")
    parser.add_argument("--program", default="bin/devgate")
    parser.add_argument("--gguf", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, help="for llama-server; by default it chooses")
    parser.add_argument("--max-turns", type=int, default=8)
    parser.add_argument("--timeout", default="15m", help="for each task")
    parser.add_argument("--out", type=Path, default=Path("bin/eval", time.strftime("%Y%m%d-%H%M%S")))
    parser.add_argument("--checks-only", action="store_true", help="prove the checks, with no model")
    options = parser.parse_args()
    known = [task.name for task in TASKS]
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no task {min(unknown)}; the tasks are: {', '.join(known)}")
    tasks = [task for task in TASKS if task.name in (options.names or known)]
    options.out.mkdir(parents=True, exist_ok=True)

    # The user's own settings for a gateway would beat this one's config.
    for name in list(os.environ):
        if name.startswith("DEVGATE_") and name != "DEVGATE_MODEL" or options.gguf and name.startswith("OPENAI_"):
            del os.environ[name]

    with model_server(options) as models, gateway(options, models) as g:
        for task in tasks:
            prove_check(g, task)
        print(f"Each of {len(tasks)} checks fails on its untouched task, and passes on its solution.", flush=True)
        if options.checks_only:
            return
        with (options.out / "score.txt").open("w") as score:

            def report(line):
                print(line, flush=True)
                print(line, file=score, flush=True)

            report(row("TASK", "RESULT", "CALLS", "TOKENS IN", "OUT", "SECONDS"))
            count = 0
            for task in tasks:
                passed, line = attempt(g, task, options)
                count += passed
                report(line)
            model = options.gguf.stem if options.gguf else os.environ.get("DEVGATE_MODEL")
            report(f"{model} passed {count} of {len(tasks)}. The transcripts are in {options.out}.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
