"""Works in a box with AsyncSSH, and prints what it saw for the Go test to judge."""

import asyncio
import sys

import asyncssh

port, login, key_file, known_hosts, folder = sys.argv[1:]


async def use_sessions(conn):
    result = await conn.run("tr a-z A-Z; echo complaint >&2; exit 3", input="input")
    print("exec:", repr(result.stdout), repr(result.stderr), result.exit_status)

    sleeper = await conn.create_process("echo ready; exec sleep 600")
    await sleeper.stdout.readline()
    sleeper.terminate()
    print("signal:", (await sleeper.wait()).exit_signal[0])

    watch = "stty size; while [ \"$(stty size)\" = '40 100' ]; do sleep 0.05; done; stty size"
    terminal = await conn.create_process(watch, term_type="xterm", term_size=(100, 40))
    before = await terminal.stdout.readline()
    terminal.change_terminal_size(120, 50)
    print("terminal:", repr(before), repr(await terminal.stdout.readline()))


async def use_files(conn):
    async with conn.start_sftp_client() as files:
        await files.mkdir(folder)
        await files.put("sample", folder, preserve=True)
        # AsyncSSH chooses the order of these two names by the server's version string.
        await files.symlink("sample", f"{folder}/link")
        print("link:", await files.readlink(f"{folder}/link"))
        await files.get(f"{folder}/sample", "back")
    await asyncssh.scp("sample", (conn, f"{folder}/by-scp"))


async def echo(reader, writer):
    writer.write(await reader.read())
    writer.close()


async def main():
    keys = [asyncssh.generate_private_key("ssh-ed25519"), key_file]  # the first is unknown to the gateway
    async with asyncssh.connect(
        "127.0.0.1", int(port), username=login, client_keys=keys, known_hosts=known_hosts
    ) as conn:
        await use_sessions(conn)
        await use_files(conn)

        results = await asyncio.gather(*(conn.run(f"echo {n}") for n in range(20)))
        print("sessions at once:", [int(result.stdout) for result in results] == list(range(20)))

        listener = await conn.start_server(lambda *_: echo, "127.0.0.1", 0)
        reader, writer = await conn.open_connection("127.0.0.1", listener.get_port())
        writer.write(b"there and back")
        writer.write_eof()
        print("remote and local forward:", await reader.read())


asyncio.run(main())
