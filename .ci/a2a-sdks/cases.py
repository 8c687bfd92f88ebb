"""What a client does through a guard. A case waits for events, never for a time."""

import asyncio
import base64
import json
import uuid
from dataclasses import dataclass, field

from clients import body, state
from world import PLANNER, Agents, Guard, csb, grant, numbers

POLL = 0.1


@dataclass
class Route:
    """One client's way to one agent."""

    client: object
    a2a: str
    is_behind_nginx: bool
    guard: Guard
    agents: Agents
    holders: dict = field(repr=False)

    def __str__(self):
        way = "through nginx to" if self.is_behind_nginx else "to"
        return f"{self.client.name} over {self.a2a} {way} {self.guard.name}"

    def call(self, method, holder=None, **details):
        guard = self.guard
        return self.client.call(
            {
                "method": method,
                "card_url": guard.front if self.is_behind_nginx else guard.url,
                "url": None if self.is_behind_nginx else guard.url,
                "a2a": self.a2a,
                "executor": guard.did,
                "holder": holder or self.holders["planner"],
                "has_token": True,
                "names_version": True,
                **details,
            }
        )

    def send(self, method, order, holder=None, parts=(), ids=None, **details):
        """`method` is "block", "stream", or "start", which asks for an answer at once."""
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", **(ids or {})}
        message["parts"] = [{"text": order}, *parts]
        return self.call(method, holder, message=message, **details)

    async def start(self, order, holder=None, **details):
        """Starts a long task, and gives its id."""
        answer = await self.send("start", order, holder, **details).next()
        assert state(answer) in ("submitted", "working"), answer
        return body(answer)["id"]

    async def poll(self, task, wanted, text=""):
        while True:
            answer = await self.call("get", task=task).next()
            if state(answer) == wanted:
                assert body(answer)["id"] == task and text in json.dumps(answer), answer
                return body(answer)
            assert state(answer) in ("submitted", "working"), f"not {wanted}: {answer}"
            await asyncio.sleep(POLL)

    async def subscribe(self, task):
        """Subscribes to a task, and waits until that is known to be at work."""
        call = self.call("subscribe", task=task)
        await call.until("working")
        return call

    async def is_canceled_at_agent(self, order):
        task = (await self.agents.until("got", order))["task"]
        await self.agents.until("canceled", task)


def new(kind):
    return f"{kind}-{next(numbers)}"


def done(order):
    return f"Done: {order}"


async def blocking(route):
    order = new("quick")
    await route.send("block", order).end("completed", done(order))
    assert "csb-authorization" not in (await route.agents.until("got", order))["headers"]

    order = new("hold")
    call = route.send("block", order)
    await route.agents.release(order)
    await call.end("completed", done(order))


async def streaming(route):
    order = new("hold")
    call = route.send("stream", order)
    # The task cannot end before this event arrives, so a buffer on the way would hang the case.
    await call.until("working")
    await route.agents.release(order)
    await call.end("completed", done(order))


async def long_task(route):
    order = new("hold")
    task = await route.start(order)
    subscriber = await route.subscribe(task)
    await route.agents.release(order)
    await subscriber.end("completed", done(order))
    await route.poll(task, "completed", done(order))


async def canceled_by_caller(route):
    order = new("hold")
    task = await route.start(order)
    await route.poll(task, "working")
    await route.call("cancel", task=task).end("canceled")
    await route.is_canceled_at_agent(order)


async def strangers(route):
    order, stranger = new("ask"), route.holders["stranger"]
    task = await route.send("block", order).end("input_required")
    for method in ("get", "subscribe", "cancel"):
        await route.call(method, task=task["id"], has_token=False).end("error", "no bearer token")
        await route.call(method, stranger, task=task["id"]).end("error", "no such task")
    for ids in ({"taskId": task["id"]}, {"contextId": task["contextId"]}):
        await route.send("block", new("quick"), stranger, ids=ids).end("rejected", "wrong_holder")
    token = (await csb("owner", "token", "--for", route.guard.did)).strip()
    as_origin = {"has_token": False, "headers": {"CSB-Authorization": f"Bearer {token}"}}
    await route.call("cancel", task=task["id"], **as_origin).end("canceled")


async def revocation(route):
    holder = await grant(PLANNER)
    orders = blocked, streamed, long = [new("hold") for _ in range(3)]
    call, stream = route.send("block", blocked, holder), route.send("stream", streamed, holder)
    task = await route.start(long, holder)
    subscriber = await route.subscribe(task)
    await stream.until("working")
    # A caller can read its task once the guard has learnt the id.
    hidden = (await route.agents.until("got", blocked))["task"]
    while state(await route.call("get", task=hidden).next()) == "error":
        await asyncio.sleep(POLL)

    await route.guard.revoke(holder)
    assert (await call.end("canceled", "revoked"))["id"] == hidden
    await stream.end("canceled", "revoked")
    await subscriber.end("canceled")
    for order in orders:
        await route.is_canceled_at_agent(order)
    await route.poll(task, "canceled")
    await route.send("block", new("quick"), holder).end("rejected", "revoked")


async def several_turns(route):
    task = await route.send("block", new("ask")).end("input_required")
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    await route.send("stream", new("ask"), ids=ids).end("input_required")
    order = new("quick")
    last = await route.send("block", order, ids=ids).end("completed", done(order))
    assert last["id"] == task["id"]


async def revocation_in_a_later_turn(route):
    holder, order = await grant(PLANNER), new("hold")
    task = await route.send("block", new("ask"), holder).end("input_required")
    call = route.send("block", order, holder, ids={"taskId": task["id"]})
    await route.agents.until("got", order)
    await route.guard.revoke(holder)
    assert (await call.end("canceled", "revoked"))["id"] == task["id"]
    await route.is_canceled_at_agent(order)


async def revocation_of_a_question(route):
    """A question ends its instruction, so there is nothing to stop, but no answer gets through."""
    holder, order = await grant(PLANNER), new("quick")
    task = await route.send("block", new("ask"), holder).end("input_required")
    await route.guard.revoke(holder)
    await route.send("block", order, holder, ids={"taskId": task["id"]}).end("rejected", "revoked")
    assert not route.agents.has("got", order)


async def message_for_an_answer(route):
    for method in ("block", "stream", "start"):
        order = new("say")
        answer = await route.send(method, order).end("", done(order))
        assert answer["role"] == "ROLE_AGENT", answer


def edit(order):
    return {"resource": f"docs/{next(numbers)}", "action": "edit", "args": {"order": order}}


async def approval_while_the_caller_waits(route):
    for method in ("block", "stream"):
        order = new("quick")
        call = route.send(method, "Please", route.holders["supervised"], instruction=edit(order))
        await route.guard.approve(await route.guard.awaiting_approval(order))
        await call.end("completed", done(order))


async def hold_for_approval(route, order):
    holder = route.holders["supervised"]
    alias = await route.start("Words that no rule checks", holder, instruction=edit(order))
    assert alias.startswith("csb-"), alias
    await route.poll(alias, "submitted")
    return alias


async def approval(route):
    order, withdrawn = new("hold"), new("quick")
    alias = await hold_for_approval(route, withdrawn)
    await route.call("cancel", task=alias).end("canceled")

    alias = await hold_for_approval(route, order)
    subscriber = route.call("subscribe", task=alias)
    await subscriber.until("submitted")
    assert not route.agents.has("got", order)
    await route.guard.approve(alias.removeprefix("csb-"))
    await route.poll(alias, "working")
    await route.agents.release(order)
    last = await subscriber.end("completed", done(order))
    assert alias in (last.get("id"), last.get("taskId")), last
    await route.poll(alias, "completed", done(order))
    assert "no rule checks" not in json.dumps(await route.agents.until("got", order))
    assert not route.agents.has("got", withdrawn)
    kept = await csb(route.guard.name, "text", alias.removeprefix("csb-"))
    assert "no rule checks" in kept and done(order) in kept, kept


# These bytes have `+`, `/` and padding in base64.
BYTES = base64.b64encode(b"\xfb\xff\xfe\x00").decode()
FILE = {"filename": "图.png", "mediaType": "image/png"}
WRAPPED = {"data_part_compat": True}

# Each part, and what an agent on a 0.3 SDK gets for it.
ODD_PARTS = [
    (
        {"text": "错别字 🌸", "mediaType": "text/markdown", "filename": "a.md"},
        {"text": "错别字 🌸"},
    ),
    ({"text": "", "metadata": {}}, {"text": ""}),
    (
        {"data": {"n": [1, 0.1, 1e-7, None], "none": None}, "mediaType": "application/json"},
        {"data": {"n": [1, 0.1, 1e-7, None], "none": None}},
    ),
    ({"data": {}}, {"data": {}}),
    (
        {"data": [1, 2], "metadata": {"a": 1}},
        {"data": {"value": [1, 2]}, "metadata": {"a": 1, **WRAPPED}},
    ),
    *(
        ({"data": it}, {"data": {"value": it}, "metadata": WRAPPED})
        for it in ([], "", 0, False, None)
    ),
    ({"raw": BYTES, **FILE}, {"file": {"bytes": BYTES, "name": "图.png", "mimeType": "image/png"}}),
    ({"raw": ""}, {"file": {"bytes": ""}}),
    (
        {"url": "urn:test:a", "metadata": {"a": None}},
        {"file": {"uri": "urn:test:a"}, "metadata": {"a": None}},
    ),
]


def without(part, *names):
    return {k: v for k, v in part.items() if k not in names and (v or k != "metadata")}


async def odd_parts(route):
    order, sent = new("quick"), [part for part, _ in ODD_PARTS]
    await route.send("block", order, parts=sent).end("completed", done(order))
    got = [without(it, "kind") for it in (await route.agents.until("got", order))["parts"][1:]]
    if route.guard.name.endswith("0.3"):
        expected = [old for _, old in ODD_PARTS]
    else:
        lost = FILE if route.a2a == "0.3" else ()
        expected = [without(it) if "raw" in it else without(it, *lost) for it in sent]
    if (route.guard.name, route.a2a) == ("js-1", "1.0"):
        # That SDK's server takes null for no content.
        expected[expected.index({"data": None})] = {}
    assert got == expected, got


async def unnamed_version(route):
    """A signer that is not told the version signs for 1.0, and warns if that matters."""
    warnings, order = route.client.warnings, new("quick")
    warnings.clear()
    await route.send("block", order, names_version=False).end("completed", done(order))
    assert not warnings, warnings
    call = route.send("block", new("quick"), parts=[{"data": [1, 2]}], names_version=False)
    await (call.end("completed") if route.a2a == "1.0" else call.end("rejected", "message_altered"))
    assert len(warnings) == 1 and "message_altered" in warnings[0], warnings


async def photo(route):
    """It passes only because the guard's `quotas.message_bytes` is raised."""
    order, part = new("quick"), {"raw": base64.b64encode(bytes(3_300_000)).decode()}
    await route.send("block", order, parts=[part]).end("completed", done(order))
    assert (await route.agents.until("got", order))["parts"][1] == part


async def unknown_authority(route):
    """`route` leads to a guard that lacks --upstream-ca."""
    order = new("quick")
    await route.send("block", order).end("error")
    assert not route.agents.has("got", order)


# Each of the cases below awaits `restart()` once, which kills the guard and starts it again.


async def revocation_after_restart(route, restart):
    holder, long, streamed = await grant(PLANNER), new("hold"), new("hold")
    task = await route.start(long, holder)
    await route.send("stream", streamed, holder).until("working")
    await restart()
    await route.call("get", route.holders["stranger"], task=task).end("error", "TaskNotFound")
    subscriber = await route.subscribe(task)
    await route.guard.revoke(holder)
    await subscriber.end("canceled")
    await route.is_canceled_at_agent(long)
    await route.is_canceled_at_agent(streamed)


async def approval_after_restart(route, restart):
    order = new("quick")
    alias = await hold_for_approval(route, order)
    await restart()
    await route.guard.approve(alias.removeprefix("csb-"))
    await route.poll(alias, "completed", done(order))


async def lost_answer(route, restart):
    """The guard dies before it learns the task's id, which only ListTasks can then tell it."""
    holder, order = await grant(PLANNER), new("mute")
    route.send("block", order, holder)
    await route.agents.until("muted", order)
    await restart()
    await route.guard.revoke(holder)
    await route.is_canceled_at_agent(order)
