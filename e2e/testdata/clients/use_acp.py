"""Works through `ssh -s box agent` with the official Python SDK, and prints what it was shown."""

import asyncio
import base64
import os
import sys

import acp
from acp import schema

made = []


def text(words):
    return schema.TextContentBlock(type="text", text=words)


class Editor:
    def __init__(self):
        self.answers = ["deny", "always"]

    async def request_permission(self, session_id, tool_call, options, **kwargs):
        answer = self.answers.pop(0)
        print("asked", tool_call.raw_input["cmd"], sorted(option.kind for option in options))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=answer))

    async def session_update(self, session_id, update, **kwargs):
        kind = update.session_update
        if kind == "plan":
            print("plan", [(entry.content, entry.status) for entry in update.entries])
        elif kind == "user_message_chunk":
            print("user", update.content.text)
        elif kind == "tool_call_update":
            for part in update.content or []:
                if part.type == "diff":
                    print("diff", part.path, repr(part.old_text), repr(part.new_text))


async def connect(work):
    async with acp.spawn_agent_process(Editor(), "ssh", "-s", "box", "agent", env=os.environ) as (agent, _):
        offered = (await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_capabilities
        assert offered.load_session and offered.prompt_capabilities.image and offered.session_capabilities.list
        await work(agent)


async def first(agent):
    server = schema.McpServerStdio(name="mine", command="python3", args=["server.py"], env=[])
    session = await agent.new_session(cwd="/home/editor", mcp_servers=[server])
    made.append(session.session_id)
    with open(sys.argv[1], "rb") as file:
        data = base64.b64encode(file.read()).decode()
    image = schema.ImageContentBlock(type="image", data=data, mime_type="image/png")
    response = await agent.prompt(session_id=session.session_id, prompt=[text("fix it"), image])
    print("stop", response.stop_reason)


async def second(agent):
    sessions = (await agent.list_sessions()).sessions
    print("sessions", ["its own" if session.session_id in made else session.session_id for session in sessions])
    await agent.load_session(cwd="/home/editor", session_id="default", mcp_servers=[])
    await agent.load_session(cwd="/home/editor", session_id=sessions[0].session_id, mcp_servers=[])
    response = await agent.prompt(session_id=sessions[0].session_id, prompt=[text("and more")])
    print("stop", response.stop_reason)


asyncio.run(connect(first))
asyncio.run(connect(second))
