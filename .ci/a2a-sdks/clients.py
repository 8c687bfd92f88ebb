"""The two SDKs' clients, behind one interface: a call gives its answers as A2A 1.0 JSON."""

import asyncio
import functools
import itertools
import json
import warnings
from pathlib import Path

import httpx
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageRequest,
    SubscribeToTaskRequest,
)
from csb_protocol import Node
from csb_protocol.a2a import Signer
from google.protobuf.json_format import MessageToDict, ParseDict

open_home = functools.cache(Node.open)


class Call:
    """The answers to one call, which goes on whether or not anybody reads them."""

    def __init__(self):
        self.queue, self.seen = asyncio.Queue(), []

    async def next(self):
        """The next answer, or None after the last."""
        answer = await self.queue.get()
        self.seen += [answer] if answer else []
        return answer

    async def until(self, wanted):
        while answer := await self.next():
            if state(answer) == wanted:
                return answer
        raise AssertionError(f"it ended before it was {wanted}: {self.seen}")

    async def end(self, wanted, text=""):
        """Checks the last answer's state, and that some answer holds `text`. Gives the last."""
        while await self.next():
            pass
        assert self.seen and state(self.seen[-1]) == wanted, f"not {wanted}: {self.seen}"
        assert text in json.dumps(self.seen), f"no {text!r}: {self.seen}"
        return body(self.seen[-1])


def body(answer):
    return next(iter(answer.values()))


def state(answer):
    if "error" in answer:
        return "error"
    return body(answer).get("status", {}).get("state", "").removeprefix("TASK_STATE_").lower()


class Python:
    name = "python"

    def __init__(self):
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.AsyncClient(timeout=None, limits=limits)
        self.cards, self.running, self.warnings = {}, set(), []
        warnings.filterwarnings("always", message="signed for A2A")
        warnings.showwarning = self.note_warning

    def note_warning(self, message, category, *place):
        if category is UserWarning:
            self.warnings.append(str(message))

    def call(self, asked):
        call = Call()
        self.running.add(task := asyncio.create_task(self.perform(asked, call.queue)))
        task.add_done_callback(self.running.discard)
        return call

    async def perform(self, asked, queue):
        try:
            async for answer in self.answers(asked):
                queue.put_nowait(answer)
        except Exception as error:
            queue.put_nowait({"error": f"{type(error).__name__}: {error}"})
        queue.put_nowait(None)

    async def connect(self, asked, interceptors):
        key = asked["card_url"], asked["a2a"], asked["url"]
        if key not in self.cards:
            card = await A2ACardResolver(self.http, asked["card_url"]).get_agent_card()
            offered = card.supported_interfaces
            wanted = [it for it in offered if it.protocol_version.startswith(asked["a2a"])]
            for interface in wanted:
                interface.url = asked["url"] or interface.url
            del offered[:]
            offered.extend(wanted)
            self.cards[key] = card
        config = ClientConfig(asked["method"] in ("stream", "subscribe"), httpx_client=self.http)
        return await create_client(self.cards[key], config, interceptors=interceptors)

    async def answers(self, asked):
        method, executor, task = asked["method"], asked["executor"], asked.get("task")
        home, chain = asked["holder"]["home"], Path(asked["holder"]["chain"]).read_text()
        signer = Signer(open_home(home), chain, executor)
        client = await self.connect(asked, [signer] if asked["has_token"] else [])
        context = ClientCallContext(service_parameters=asked.get("headers"))
        if method in ("get", "cancel"):
            if method == "get":
                found = await client.get_task(GetTaskRequest(id=task), context=context)
            else:
                found = await client.cancel_task(CancelTaskRequest(id=task), context=context)
            yield {"task": MessageToDict(found)}
            return
        if method == "subscribe":
            events = client.subscribe(SubscribeToTaskRequest(id=task), context=context)
        else:
            message = ParseDict(asked["message"], Message())
            told = {"a2a": asked["a2a"]} if asked["names_version"] else {}
            await signer.sign(message, ["docs"], instruction=asked.get("instruction"), **told)
            request = SendMessageRequest(message=message)
            request.configuration.return_immediately = method == "start"
            events = client.send_message(request, context=context)
        async for event in events:
            yield MessageToDict(event)


class JavaScript:
    """Has driver.js, which runs in `process`, make the calls."""

    name = "js"

    def __init__(self, process):
        self.process, self.calls, self.ids, self.warnings = process, {}, itertools.count(), []
        self.reading = asyncio.create_task(self.read())

    def call(self, asked):
        number = next(self.ids)
        self.calls[number] = Call()
        self.process.stdin.write(json.dumps({**asked, "id": number}).encode() + b"\n")
        return self.calls[number]

    async def read(self):
        async for line in self.process.stdout:
            said = json.loads(line)
            if "warning" in said:
                self.warnings.append(said["warning"])
            else:
                self.calls[said["id"]].queue.put_nowait(said["answer"])
