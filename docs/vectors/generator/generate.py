"""Writes the vectors into the directory given."""

import json
import sys
from pathlib import Path

import approvals
import budgets
import chains
import conflicts
import constraints
import domains
import handovers
import keys
import mcp
import messages
import origins
import renewals
import retries
import rules
import suspensions
import tokens
import workers
from case import START
from signing import CAST, EXECUTOR, Json


def layout(value: object, depth: int = 0) -> str:
    """Indents down to the members of a step, each of which takes one line."""
    if depth == 5 or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        ends, lines = "{}", [f'"{name}": {layout(v, depth + 1)}' for name, v in value.items()]
    else:
        ends, lines = "[]", [layout(item, depth + 1) for item in value]
    body = ",\n".join(" " * (depth + 1) + line for line in lines)
    return f"{ends[0]}\n{body}\n{' ' * depth}{ends[1]}"


def main() -> None:
    folder = Path(sys.argv[1])
    principals = {
        p.did: {"seed": p.seed.hex(), "kid": p.kid, "document": p.document()} for p in CAST
    }
    files: dict[str, Json] = {
        "cast": {"version": 1, "executor": EXECUTOR, "now": START * 1000, "principals": principals}
    }
    areas = [tokens, messages, chains, constraints, keys, retries, domains, conflicts]
    areas += [rules, budgets, approvals, suspensions, renewals, workers, origins, handovers, mcp]
    for area in areas:
        files[area.__name__] = area.suite().json
    for name, content in files.items():
        (folder / f"{name}.json").write_bytes(f"{layout(content)}\n".encode())


if __name__ == "__main__":
    main()
