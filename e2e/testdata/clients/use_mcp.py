"""Fixes a script in a box with the official MCP client. Its arguments are the command that reaches the server."""

import asyncio
import base64
import os
import sys

from mcp import Client, StdioServerParameters

PATCH = """*** Begin Patch
*** Update File: app/sum.sh
@@
-echo $(($1 - $2))
+echo $(($1 + $2))
*** End Patch"""
PICTURE = base64.b64encode(b"GIF89a\x01\0\x01\0\0\0\0;").decode()


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.is_error, result.content[0].text.split("Output:\n")[-1].strip()

        tools = (await client.list_tools()).tools
        print("read:", *sorted(t.name for t in tools if t.annotations.read_only_hint))
        print("write:", *sorted(t.name for t in tools if t.annotations.destructive_hint))

        await call("write_file", path="app/sum.sh", content="# adds\necho $(($1 - $2))\n")
        print("before:", await call("exec_command", cmd='test "$(sh sum.sh 2 3)" = 5', workdir="app"))
        print("grep:", await call("grep", pattern="echo", path="app"))
        await call("apply_patch", patch=PATCH)
        await call("edit_file", path="app/sum.sh", old_string="adds", new_string="adds two numbers")
        print("after:", await call("exec_command", cmd="sh app/sum.sh 2 3"))
        print("read_file:", "two numbers" in (await call("read_file", path="app/sum.sh"))[1])
        listings = await call("ls", path="app"), await call("glob", pattern="*.sh")
        print("found:", ["sum.sh" in text for _, text in listings])

        asking = {"cmd": "read -r a; echo got $a", "tty": True, "yield_time_ms": 1}
        started = await client.call_tool("exec_command", asking)
        session = int(started.content[0].text.split("\n")[0].split()[-1])
        print("typed:", await call("write_stdin", session_id=session, chars="hi\n", yield_time_ms=60000))

        # Neither end of a pipe opens without the other.
        await call("exec_command", cmd=f"mkfifo pipe; echo {PICTURE} | base64 -d >dot.gif")
        both = (call("exec_command", cmd=cmd, yield_time_ms=60000) for cmd in ("cat pipe", "echo met >pipe"))
        print("at once:", await asyncio.gather(*both))

        image = (await client.call_tool("view_image", {"path": "dot.gif"})).content[1]
        print("image:", image.mime_type, image.data == PICTURE)


asyncio.run(main())
