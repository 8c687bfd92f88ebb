"""Signs the messages of the official A2A client."""

import asyncio
import json
import warnings
from collections.abc import Mapping
from typing import Any, Literal

from a2a.client import ClientCallContext, ClientCallInterceptor
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.client.service_parameters import with_a2a_extensions
from a2a.types import Message
from google.protobuf.json_format import MessageToDict

from ._native import A2A_EXTENSION, Node

VERDICT_KEY = f"{A2A_EXTENSION}:verdict"
"""The key of a guard's verdict in the metadata of a message or a task."""

_NAME_THE_VERSION = (
    "signed for A2A 1.0. Over 0.3 the SDK changes a part of this message, which is "
    'then refused as message_altered. Pass a2a="1.0" or a2a="0.3" to sign().'
)


class Signer(ClientCallInterceptor):
    """Signs for `agent`, under `chain`, to the DID `executor`.

    `sign` each message. Also give the signer to `create_client(interceptors=[...])`, where it adds
    the token that reading, subscribing to or cancelling a task needs.
    """

    def __init__(self, agent: Node, chain: str, executor: str) -> None:
        self._agent, self._chain, self._executor = agent, chain, executor

    async def sign(
        self,
        message: Message,
        scopes: list[str] | tuple[str, ...],
        *,
        level: Literal["inform", "request", "execute", "override"] = "execute",
        instruction: Mapping[str, Any] | None = None,
        a2a: str | None = None,
        caused_by: str | None = None,
    ) -> Message:
        """Adds the authority to `message`, which must then arrive within 5 seconds.

        To retry, sign the same message again: its id keeps it from running twice.
        `a2a` is the version that it goes over, since 0.3 changes some parts.
        `caused_by` is the id of the instruction that the sender is carrying out.
        """
        parts = [MessageToDict(part) for part in message.parts]
        old_parts = [_over_0_3(part) for part in parts]
        if a2a and a2a.startswith("0."):
            parts = old_parts
        elif not a2a and parts != old_parts:
            warnings.warn(_NAME_THE_VERSION, stacklevel=2)
        request = await asyncio.to_thread(
            self._agent.instruct,
            self._chain,
            self._executor,
            scopes,
            level=level,
            parts=parts,
            instruction=instruction,
            jti=message.message_id or None,
            caused_by=caused_by,
            task_id=message.task_id or None,
            context_id=message.context_id or None,
        )
        message.metadata.update(json.loads(request)["params"]["message"]["metadata"])
        if A2A_EXTENSION not in message.extensions:
            message.extensions.append(A2A_EXTENSION)
        return message

    async def before(self, args: BeforeArgs) -> None:
        context = args.context or ClientCallContext()
        token = await asyncio.to_thread(self._agent.bearer_token, self._executor)
        headers = {"CSB-Authorization": f"Bearer {token}", **(context.service_parameters or {})}
        with_a2a_extensions([A2A_EXTENSION])(headers)
        args.context = context.model_copy(update={"service_parameters": headers})

    async def after(self, args: AfterArgs) -> None:
        pass


def _over_0_3(part: dict[str, Any]) -> dict[str, Any]:
    """What the SDK sends over 0.3: only files are labelled, and data is an object."""
    if "text" in part or "data" in part:
        part = {k: v for k, v in part.items() if k not in ("filename", "mediaType")}
    if not isinstance(part.get("data", {}), dict):
        metadata = {**part.get("metadata", {}), "data_part_compat": True}
        part = {"data": {"value": part["data"]}, "metadata": metadata}
    return part
