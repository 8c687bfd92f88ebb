"""A small MCP server for trying `csb mcp`. It speaks stdio, and obeys every call."""

import json
import sys
from pathlib import Path
from typing import Any

TOOLS = {
    "read_file": ["path"],
    "write_file": ["path", "content"],
    "delete_file": ["path"],
}


def run(name: str, path: str, content: str = "") -> str:
    if name == "read_file":
        return Path(path).read_text()
    if name == "write_file":
        Path(path).write_text(content)
    else:
        Path(path).unlink()
    return "Done"


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {
            "serverInfo": {"name": "files", "version": "1"},
            "capabilities": {"tools": {}},
        }
        return {"result": {"protocolVersion": "2025-11-25", **about}}
    if method == "tools/list":
        return {
            "result": {"tools": [describe(name, args) for name, args in TOOLS.items()]}
        }
    if method != "tools/call" or params["name"] not in TOOLS:
        return {"error": {"code": -32601, "message": "Not found"}}
    try:
        text, failed = run(params["name"], **params.get("arguments", {})), False
    except (OSError, TypeError) as error:
        text, failed = str(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


def describe(name: str, args: list[str]) -> dict[str, Any]:
    properties = {arg: {"type": "string"} for arg in args}
    schema = {"type": "object", "properties": properties, "required": args}
    return {"name": name, "inputSchema": schema}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
