"""pagent's own ssh backend, with nothing of this package in between."""

from pagentv5 import SandboxWorker


async def test_its_ssh_backend_works_in_a_box(gateway, box, model, tmp_path):
    model.steps = [
        ("write_file", {"path": "sum.py", "content": "print(6 * 7)\n"}),
        ("str_replace", {"path": "sum.py", "old_string": "6", "new_string": "60"}),
        ("run_command", {"command": "python3 sum.py | tee answer"}),
        ("read_file", {"path": "answer"}),
        ("list_dir", {}),
        "It is 420.",
    ]
    async with SandboxWorker(
        "scripted",
        provider_id=None,
        api_protocol="openai-completions",
        base_url=model.url,
        api_key="scripted",
        yolo=True,
        workspace_path=tmp_path,
        sandbox="ssh",
        sandbox_connection={
            "host": "127.0.0.1",
            "port": gateway.port,
            "user": box.thread,
            "client_keys": [str(gateway.keys["main"])],
            "known_hosts": str(gateway.known_hosts),
        },
    ) as agent:
        assert await agent.ask("Multiply.") == "It is 420."

    _, _, ran, read, listed = model.tool_outputs()
    assert "420" in ran and "420" in read and "sum.py" in listed
    assert box.read("pagent/answer") == b"420\n"
