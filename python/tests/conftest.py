import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from rig import IMAGE, ROOT, Gateway, Model

import devgate


def lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


@pytest.fixture(scope="session")
def gateway():
    program = os.environ.get("DEVGATE_TEST_PROGRAM") or ROOT / "bin/devgate"
    if not os.environ.get("DOCKER_HOST"):
        lacking("DOCKER_HOST names no engine; `scripts/engine run COMMAND` provides one")
    if not os.path.exists(program):
        lacking(f"there is no {program}; run `make build`")
    if not shutil.which("docker"):
        lacking("Docker's client is not installed")
    if subprocess.run(["docker", "image", "inspect", IMAGE], capture_output=True).returncode != 0:
        subprocess.run([ROOT / "scripts/images", "load", "debian"], check=True)

    with tempfile.TemporaryDirectory(prefix="devgate-py") as home, pytest.MonkeyPatch.context() as patch:
        gateway = Gateway(program, Path(home))
        # The clients and the frameworks see nothing of the user's own gateway, keys, proxies or tracing.
        for name in list(os.environ):
            own = ("DEVGATE_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "SSH_AUTH_", "XDG_STATE_")
            if name.startswith(own) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        gateway.start()
        try:
            yield gateway
            if gateway.process.poll() is not None:
                gateway.start()
            for owner in ("main", "small"):
                with devgate.Client(**gateway.login(owner)) as client:
                    for box in client.boxes():
                        box.delete(force=True)
        finally:
            gateway.stop()
        assert "DATA RACE" not in gateway.log() and "panic:" not in gateway.log(), gateway.log()


@pytest.fixture(scope="session")
def client(gateway):
    with devgate.Client(**gateway.login()) as client:
        yield client


@pytest.fixture(scope="session")
def box(client):
    return client.box("shared")


@pytest.fixture(scope="session")
def unprivileged(client):
    return client.box("unprivileged", template="unprivileged")


@pytest.fixture
def model(gateway, monkeypatch):
    with Model() as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        yield model
        model.shutdown()


@pytest.fixture
def example(gateway, monkeypatch, capsys):
    """Runs a program of examples/ in this process, which has imported its framework already."""

    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / path), run_name="__main__")
        return capsys.readouterr().out

    return run
