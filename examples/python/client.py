"""Sends one signed instruction with the official a2a-sdk client."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, create_client
from a2a.helpers import get_message_text, get_text_parts, new_text_message
from a2a.types import (
    GetTaskRequest,
    Role,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    TaskState,
    TaskStatus,
)
from a2a.utils.errors import A2AError
from csb_protocol import Error, Node
from csb_protocol.a2a import Signer

RUNNING = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


async def send(args: argparse.Namespace, signer: Signer) -> bool:
    """Prints each answer, and says whether the instruction was carried out."""
    # A pending instruction is held until someone decides it, for up to its 600 s.
    async with httpx.AsyncClient(timeout=610) as http:
        card = await A2ACardResolver(http, args.url).get_agent_card()
        offered = card.supported_interfaces
        wanted = [i for i in offered if i.protocol_version.startswith(args.a2a)]
        del offered[:]
        offered.extend(wanted)

        async def connect(streaming: bool) -> Client:
            config = ClientConfig(streaming, polling=args.long, httpx_client=http)
            return await create_client(card, config, interceptors=[signer])

        client = await connect(args.stream and not args.long)
        message = new_text_message(args.text, role=Role.ROLE_USER)
        await signer.sign(message, args.scope, a2a=args.a2a)
        event = StreamResponse()
        async for event in client.send_message(SendMessageRequest(message=message)):
            show(event)
        if args.long and event.task.status.state in RUNNING:
            events = follow(await connect(args.stream), event.task.id, args.stream)
            async for event in events:
                show(event)
        is_completed = status(event).state == TaskState.TASK_STATE_COMPLETED
        return is_completed or event.HasField("message")


async def follow(
    client: Client, task_id: str, subscribes: bool
) -> AsyncIterator[StreamResponse]:
    """Reads a task until it ends or asks. Only its chain and its Origin may."""
    if subscribes:
        # A task that has ended takes no subscriber. A poll shows that, or the fault.
        with contextlib.suppress(A2AError):
            async for event in client.subscribe(SubscribeToTaskRequest(id=task_id)):
                yield event
                if status(event).state and status(event).state not in RUNNING:
                    return
    while True:
        task = await client.get_task(GetTaskRequest(id=task_id))
        if task.status.state not in RUNNING:
            yield StreamResponse(task=task)
            return
        await asyncio.sleep(0.5)


def status(event: StreamResponse) -> TaskStatus:
    return event.task.status if event.HasField("task") else event.status_update.status


def show(event: StreamResponse) -> None:
    for artifact in [*event.task.artifacts, event.artifact_update.artifact]:
        for text in get_text_parts(artifact.parts):
            print(text, flush=True)
    if event.HasField("message"):
        print(get_message_text(event.message), flush=True)
    elif not event.HasField("artifact_update"):
        state, said = status(event).state, status(event).message
        print(TaskState.Name(state), get_message_text(said), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--url", default="http://127.0.0.1:8470")
    parser.add_argument("--executor", required=True, help="the DID that is served")
    parser.add_argument("--scope", required=True, action="append")
    parser.add_argument("--home", required=True, help="the sender's, from `csb init`")
    parser.add_argument("--chain", required=True, type=Path, help="from `csb grant`")
    parser.add_argument("--a2a", choices=["1.0", "0.3"], default="1.0")
    parser.add_argument("--stream", action="store_true")
    parser.add_argument(
        "--long",
        action="store_true",
        help="take the task's id at once, then poll, or with --stream subscribe",
    )
    args = parser.parse_args()
    try:
        with Node.open(args.home) as node:
            signer = Signer(node, args.chain.read_text("utf-8"), args.executor)
            sys.exit(0 if asyncio.run(send(args, signer)) else 1)
    except Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
