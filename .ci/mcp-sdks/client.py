"""Lends clients.js the installed `mcp` client: one JSON line in, and one out.

The first line is a URL or a command. Each later one is a tool call, or null to list the tools.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
from mcp.client.streamable_http import streamable_http_client


async def elicit(_context, _params):
    return mcp.types.ElicitResult(action="accept", content={"name": "Ada", "color": "blue"})


@asynccontextmanager
async def connect_1(server):
    transport = streamable_http_client if isinstance(server, str) else mcp.stdio_client
    async with (
        transport(server) as (read, write, *_),
        mcp.ClientSession(read, write, elicitation_callback=elicit) as session,
    ):
        yield session, (await session.initialize()).protocolVersion


@asynccontextmanager
async def connect_2(server):
    async with mcp.Client(server, elicitation_callback=elicit) as client:
        yield client, client.protocol_version


async def main():
    server = json.loads(sys.stdin.readline())
    if isinstance(server, list):
        server = mcp.StdioServerParameters(command=server[0], args=server[1:])
    connect = connect_1 if version("mcp").startswith("1.") else connect_2
    async with connect(server) as (client, protocol):
        print(json.dumps({"sdk": version("mcp"), "protocol": protocol}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            call = json.loads(line)
            result = await (client.call_tool(**call) if call else client.list_tools())
            print(result.model_dump_json(by_alias=True, exclude_none=True), flush=True)


asyncio.run(main())
