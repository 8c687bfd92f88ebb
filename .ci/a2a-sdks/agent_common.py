"""What the Python test agents share. agents.js does the same.

A message holds an order, such as `hold-17`:

- `quick` completes at once.
- `hold` works until the order is named on the standard input, or the task is cancelled.
- `mute` does that too, and the answer to its message is never sent.
- `ask` waits for another message.
- `say` answers with a message, and makes no task.

An agent reports what happens to it on the standard output, as lines of JSON.
"""

import asyncio
import collections
import json
import re
import socket
import sys

import uvicorn

ORDER = re.compile(r"(?:quick|hold|mute|ask|say)-\d+")

releases = collections.defaultdict(asyncio.Event)


def report(event, about, **details):
    print(json.dumps({"event": event, "about": about, **details}), flush=True)


def take(task_id, parts, headers):
    """Reports a message, and gives its order."""
    order = ORDER.search(json.dumps(parts))[0]
    report("got", order, task=task_id, parts=parts, headers=list(headers))
    return order


async def work_on(order):
    if order.startswith(("hold", "mute")):
        await releases[order].wait()


def muting(app):
    async def call(scope, receive, send):
        muted = None

        async def listen():
            nonlocal muted
            message = await receive()
            muted = muted or re.search(rb"mute-\d+", message.get("body", b""))
            return message

        async def answer(message):
            if muted:
                report("muted", muted[0].decode())
                await asyncio.Future()
            await send(message)

        await app(scope, listen, answer)

    return call


async def serve(name, application):
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    config = uvicorn.Config(muting(application(url)), log_level="warning")
    serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
    report("listening", name, url=url)
    while line := await asyncio.to_thread(sys.stdin.readline):
        releases[line.strip()].set()
    serving.cancel()
