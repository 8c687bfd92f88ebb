"""Signs the calls of the official MCP client."""

import asyncio
from collections.abc import Mapping
from typing import Any

from mcp import MCPError
from mcp.client import MCPMessage, SendNext

from ._native import MCP_AUTHORITY_KEY, MCP_METHODS, MCP_VERDICT_KEY, CallSigner, Node
from .guard import uncancelled

VERDICT_KEY = MCP_VERDICT_KEY
"""The key of a guard's verdict in the `_meta` of a result."""


class Signer:
    """Signs for `agent`, under `chain`, to the DID `executor`: `Client(middleware=[signer])`.

    List it last, so that it signs what is sent. A call that is pending, or whose answer is lost,
    runs once at most: the next identical call is the same instruction.

    `scopes` replace each call's own, for an executor in another domain to map. `server` tells
    apart the servers of one executor.
    """

    def __init__(
        self,
        agent: Node,
        chain: str,
        executor: str,
        *,
        scopes: list[str] | tuple[str, ...] | None = None,
        server: str = "",
    ) -> None:
        self._signer = CallSigner(agent, chain, executor, scopes, server)

    async def __call__(self, message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        if message.is_notification or message.method not in MCP_METHODS:
            return await call_next(message)
        # An `input_required` retry comes through here too, and so gets a signature of its own.
        signed = await asyncio.to_thread(self._signer.sign, message.method, message.params)
        is_open = True
        try:
            result = await call_next(message.with_meta({MCP_AUTHORITY_KEY: signed.authority}))
            is_open = _leaves_open(result.get("_meta"), otherwise=False)
            return result
        except MCPError as error:
            # With no verdict, it is a timeout or a lost connection, and the call may have run.
            is_open = _leaves_open(error.data, otherwise=True)
            raise
        finally:
            if is_open:
                await uncancelled(self._signer.keep, signed)


def _leaves_open(meta: object, otherwise: bool) -> bool:
    verdict = meta.get(MCP_VERDICT_KEY) if isinstance(meta, Mapping) else None
    if not isinstance(verdict, Mapping):
        return otherwise
    return CallSigner.leaves_open(str(verdict.get("status")), str(verdict.get("code")))
