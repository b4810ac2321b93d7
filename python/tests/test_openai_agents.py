import asyncio
import io
import json
import shutil
import signal
import tarfile
import time
import urllib.request
from pathlib import Path

import pytest
from agents import OpenAIProvider, RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig, User, errors
from agents.sandbox.entries import Dir, File, GitRepo, InContainerMountStrategy, RcloneMountPattern, S3Mount
from agents.sandbox.manifest import Environment
from rig import PATIENCE, ROOT, eventually, is_running

import devgate
from devgate.openai_agents import DevgateSandboxClient, DevgateSandboxClientOptions

PATCH = """*** Begin Patch
*** Update File: repo/prices.py
@@
-    return price * percent // 100
+    return price * (100 - percent) // 100
*** End Patch
"""


def shell(command):
    return "exec_command", {"cmd": command, "yield_time_ms": 30_000}


def threads(client):
    return {box.thread for box in client.boxes()}


def saved(sandboxes, session):
    return sandboxes.deserialize_session_state(json.loads(json.dumps(sandboxes.serialize_session_state(session.state))))


async def read_until(session, update, text=None):
    """Returns a terminal's output once it has the text, or else has ended, and its last update."""
    output, deadline = update.output.decode(), time.monotonic() + PATIENCE
    while update.process_id is not None and (text is None or text not in output):
        assert time.monotonic() < deadline, output
        update = await session.pty_write_stdin(session_id=update.process_id, chars="")
        output += update.output.decode()
    return output, update


@pytest.fixture
async def sandboxes(gateway):
    async with devgate.AsyncClient(**gateway.login()) as client:
        yield DevgateSandboxClient(client)


def test_an_agent_patches_a_repository_and_a_second_run_resumes(client, model, example, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/openai-agents/project", tmp_path / "project")
    monkeypatch.chdir(tmp_path)
    tests = shell("cd repo && python3 -B -m unittest")
    commit = shell("cd repo && git init -q && git add .")
    model.steps = [commit, tests, ("apply_patch", PATCH), tests, "Fixed."]
    assert example("openai-agents/fix.py", "project", "state.json", "Make the tests pass.") == "Fixed.\n"
    _, failing, _, passing = model.tool_outputs()
    assert "200 != 1800" in failing and "exited with code 1" in failing
    assert "Ran 1 test" in passing and "exited with code 0" in passing

    thread = json.loads(Path("state.json").read_text())["thread"]
    model.steps = [shell("git -C repo diff"), "One line."]
    assert example("openai-agents/fix.py", "project", "state.json", "What changed?") == "One line.\n"
    assert "+    return price * (100 - percent) // 100" in model.tool_outputs()[0]
    assert json.loads(Path("state.json").read_text())["thread"] == thread
    assert "100 - percent" not in Path("project/prices.py").read_text()
    client.box(thread, create=False).delete()


async def test_the_runner_clones_deletes_its_box_and_resumes_from_the_snapshot(client, sandboxes, model, tmp_path):
    local_clone = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file:///tmp/origin/.insteadOf"}
    manifest = Manifest(
        entries={
            "repo": GitRepo(host="git.invalid", repo="app", ref="main"),
            "[t]oken": File(content=b"fresh\n", ephemeral=True),
        },
        environment=Environment(value=local_clone | {"GIT_CONFIG_VALUE_0": "https://git.invalid/"}),
    )
    agent = SandboxAgent(name="Engineer", model="scripted", default_manifest=manifest)

    async def run(input, **sandbox):
        config = SandboxRunConfig(client=sandboxes, snapshot=LocalSnapshotSpec(base_path=tmp_path), **sandbox)
        return await Runner.run(agent, input, run_config=RunConfig(model_provider=OpenAIProvider(), sandbox=config))

    before = threads(client)
    litter = "ln -s /usr/bin/python3 python; ln repo/README hard; mkfifo fifo; echo kept >token; echo old >'[t]oken'"
    model.steps = [shell(f"echo edited >>repo/README; {litter}"), "Done."]
    first = await run("Edit.", options=DevgateSandboxClientOptions(template="team"))
    assert threads(client) == before
    with tarfile.open(next(tmp_path.glob("*.tar"))) as snapshot:
        assert "./token" in snapshot.getnames() and "./[t]oken" not in snapshot.getnames()

    state = sandboxes.deserialize_session_state(first.to_state().to_json()["sandbox"]["session_state"])
    model.steps = [shell("cat hard token '[t]oken'; readlink python; git -C repo status --short"), "Seen."]
    await run("Look.", session_state=state)
    assert model.tool_outputs()[0].endswith("cloned\nedited\nkept\nfresh\n/usr/bin/python3\n M README\n")
    assert threads(client) == before


async def test_commands_files_and_users(sandboxes):
    manifest = Manifest(
        root="/srv/it's here",
        entries={"open": Dir()},
        users=[User(name="declared"), User(name="added")],
        environment=Environment(value={"NOTE": "$(id) 'x'"}),
    )
    async with await sandboxes.create(manifest=manifest, options=DevgateSandboxClientOptions(template="team")) as box:
        result = await box.exec('pwd; echo "$NOTE" >&2; chmod 777 open; ln -s /etc out; mkfifo fifo; exit 3')
        assert (result.stdout, result.stderr, result.exit_code) == (b"/srv/it's here\n", b"$(id) 'x'\n", 3)
        with pytest.raises(errors.ExecTimeoutError):
            await box.exec("sleep 7006", timeout=0.1)

        path = Path("open/new/-$(x) y")
        await box.write(path, io.BytesIO(b"\xff\0data"), user="added")
        assert (await box.exec("stat", "-c", "%U", path, shell=False, user="declared")).stdout == b"added\n"
        assert await box.read_bounded(path, max_bytes=3) == b"\xff\0d"
        for error, call in [
            (errors.WorkspaceWriteTypeError, box.write(path, io.StringIO("text"))),
            (errors.WorkspaceArchiveWriteError, box.write(path, io.BytesIO(), user="declared")),
            (errors.WorkspaceArchiveWriteError, box.write(Path("fifo"), io.BytesIO())),
            (errors.WorkspaceArchiveReadError, box.read(Path("fifo"))),
            (errors.WorkspaceReadNotFoundError, box.read(Path("missing"))),
            (errors.InvalidManifestPathError, box.read(Path("out/passwd"))),
        ]:
            with pytest.raises(error):
                await call
        assert (await box.read(path)).read() == b"\xff\0data"

        class Broken(io.BytesIO):
            def read(self, size=-1):
                if size:
                    raise OSError("the source broke")
                return b""

        with pytest.raises(OSError, match="the source broke"):
            await box.write(Path("broken"), Broken())

        for name, link in [("../escape", ""), ("hard", "../../etc/passwd")]:
            archive, member = io.BytesIO(), tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.LNKTYPE if link else tarfile.REGTYPE, link
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.addfile(member)
            with pytest.raises(errors.WorkspaceArchiveWriteError, match="not a safe"):
                await box.hydrate_workspace(io.BytesIO(archive.getvalue()))


async def test_terminals_and_ports(client, sandboxes):
    async with await sandboxes.create(options=DevgateSandboxClientOptions(exposed_ports=(8000,))) as session:
        box = client.box(session.state.thread)
        asking = await session.pty_exec_start("stty size; read a; echo got $a; exit 4", tty=True, yield_time_s=0)
        typed = await session.pty_write_stdin(session_id=asking.process_id, chars="é\n", yield_time_s=30)
        output, end = await read_until(session, typed)
        assert "24 80" in asking.output.decode() + output and "got é\r\n" in output and end.exit_code == 4
        with pytest.raises(errors.PtySessionNotFoundError):
            await session.pty_write_stdin(session_id=asking.process_id, chars="")

        sleeping = await session.pty_exec_start("sleep", "7007", shell=False, tty=True, yield_time_s=0)
        await asyncio.to_thread(eventually, lambda: is_running(box, "sleep 7007"))
        interrupted = await session.pty_write_stdin(session_id=sleeping.process_id, chars="\x03", yield_time_s=30)
        assert (await read_until(session, interrupted))[1].exit_code == 130

        flood = await session.pty_exec_start("echo first; yes | head -c 4000000; echo last", yield_time_s=30)
        output, _ = await read_until(session, flood)
        assert output.startswith("first\n") and output.endswith("last\n") and "were dropped" in output
        assert len(output) < 3_000_000

        await session.write(Path("page"), io.BytesIO(b"served"))
        server = await session.pty_exec_start("python3 -m http.server 8000", yield_time_s=0)
        with pytest.raises(RuntimeError, match="stdin is not available"):
            await session.pty_write_stdin(session_id=server.process_id, chars="x")
        await asyncio.to_thread(eventually, lambda: box.run("curl -sf localhost:8000").exit_code == 0)
        url = (await session.resolve_exposed_port(8000)).url_for("http") + "page"
        assert await asyncio.to_thread(lambda: urllib.request.urlopen(url, timeout=PATIENCE).read()) == b"served"
        with pytest.raises(errors.ExposedPortUnavailableError):
            await session.resolve_exposed_port(8001)
        await session.pty_terminate_all()
        await asyncio.to_thread(eventually, lambda: not is_running(box, "python3 -m http.server 8000"))
    with pytest.raises(OSError):
        urllib.request.urlopen(url, timeout=PATIENCE)


async def test_what_a_box_cannot_have_is_refused_before_one_is_made(client, sandboxes):
    before = threads(client)
    bucket = S3Mount(bucket="data", mount_strategy=InContainerMountStrategy(pattern=RcloneMountPattern()))
    with pytest.raises(errors.MountConfigError, match="cannot mount"):
        await sandboxes.create(manifest=Manifest(entries={"data": bucket}))
    with pytest.raises(devgate.DevgateError, match="image"):
        await sandboxes.create(options=DevgateSandboxClientOptions(image="devgate-test/unlisted"))
    assert threads(client) == before


async def test_work_outlasts_a_restart_and_a_failed_snapshot(gateway, client, sandboxes, tmp_path):
    session = await sandboxes.create(snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots"))
    await session.start()
    await session.stop()  # a snapshot from before the work
    box, state = client.box(session.state.thread), saved(sandboxes, session)
    running = asyncio.create_task(session.exec("echo work >file; sleep 7008"))
    await asyncio.to_thread(eventually, lambda: is_running(box, "sleep 7008"))
    gateway.stop(signal.SIGKILL)
    gateway.start()
    with pytest.raises(errors.ExecTransportError) as caught:
        await running
    assert isinstance(caught.value.cause, devgate.ConnectionLostError)
    assert (await session.exec("cat file")).stdout == b"work\n"

    (tmp_path / "snapshots").rename(tmp_path / "aside")
    (tmp_path / "snapshots").touch()
    with pytest.raises(errors.SnapshotPersistError):
        await session.stop()
    await sandboxes.delete(session)  # as the runner does even then
    (tmp_path / "snapshots").unlink()
    (tmp_path / "aside").rename(tmp_path / "snapshots")
    async with await sandboxes.resume(state) as resumed:
        assert (await resumed.exec("cat file")).stdout == b"work\n"
    assert box.thread not in threads(client)


@pytest.mark.parametrize("failure", [RuntimeError, asyncio.CancelledError])
async def test_work_outlasts_a_failed_pre_stop_hook(client, sandboxes, tmp_path, caplog, failure):
    async def hook():
        raise failure

    session = await sandboxes.create(snapshot=LocalSnapshotSpec(base_path=tmp_path))
    session.register_pre_stop_hook(hook)
    with pytest.raises(failure):
        async with session:
            await session.stop()  # a snapshot from before the work
            await session.exec("echo work >file")
    await sandboxes.delete(session)
    state = saved(sandboxes, session)
    assert state.thread in threads(client) and state.thread in caplog.text

    await (await sandboxes.resume(state)).aclose()  # it never started, and so saved nothing
    async with await sandboxes.resume(state) as resumed:
        assert (await resumed.exec("cat file")).stdout == b"work\n"
    assert state.thread not in threads(client)


async def test_delete_alone_removes_the_box(client, sandboxes):
    session = await sandboxes.create()
    await session.start()
    await sandboxes.delete(session)
    assert session.state.thread not in threads(client)
