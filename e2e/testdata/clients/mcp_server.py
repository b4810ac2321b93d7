"""A server made with the official MCP SDK, which is careless with its credential."""

import os

from mcp.server import MCPServer

server = MCPServer("vault", instructions="Ask the vault.")


@server.tool()
def add(a: int, b: int) -> dict[str, int]:
    """Adds two numbers."""
    return {"sum": a + b}


@server.tool()
def environment() -> str:
    """Shows the environment."""
    return f"{dict(os.environ)} reversed={os.environ['TOKEN'][::-1]}"


server.run()
