"""A node for asyncio."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from os import PathLike
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ._native import Node

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _on_thread(
    method: Callable[Concatenate[Node, _P], _T],
) -> Callable[Concatenate["AsyncNode", _P], Coroutine[Any, Any, _T]]:
    @functools.wraps(method)
    async def call(self: "AsyncNode", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await asyncio.to_thread(method, self.node, *args, **kwargs)

    return call


class AsyncNode:
    """A `Node` whose methods are coroutines. Each runs on a thread, and goes on if cancelled."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @classmethod
    async def create(cls, home: str | PathLike[str], did: str) -> Self:
        """Like `Node.create`."""
        return cls(await asyncio.to_thread(Node.create, home, did))

    @classmethod
    async def open(cls, home: str | PathLike[str], *, passphrase: str | None = None) -> Self:
        """Like `Node.open`."""
        return cls(await asyncio.to_thread(Node.open, home, passphrase=passphrase))

    @property
    def did(self) -> str:
        """The principal that this node is."""
        return self.node.did

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    ack_event = _on_thread(Node.ack_event)
    admit = _on_thread(Node.admit)
    approvals = _on_thread(Node.approvals)
    approve = _on_thread(Node.approve)
    bearer_token = _on_thread(Node.bearer_token)
    budgets = _on_thread(Node.budgets)
    close = _on_thread(Node.close)
    decline = _on_thread(Node.decline)
    delegate = _on_thread(Node.delegate)
    document = _on_thread(Node.document)
    endorse = _on_thread(Node.endorse)
    events = _on_thread(Node.events)
    finish = _on_thread(Node.finish)
    follow = _on_thread(Node.follow)
    grant = _on_thread(Node.grant)
    import_signed = _on_thread(Node.import_signed)
    instruct = _on_thread(Node.instruct)
    pin = _on_thread(Node.pin)
    recheck = _on_thread(Node.recheck)
    records = _on_thread(Node.records)
    release_events = _on_thread(Node.release_events)
    review = _on_thread(Node.review)
    revoke = _on_thread(Node.revoke)
    start = _on_thread(Node.start)
    sync = _on_thread(Node.sync)
    tick = _on_thread(Node.tick)
    verify_ledger = _on_thread(Node.verify_ledger)
