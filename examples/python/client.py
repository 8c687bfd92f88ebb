"""Sends one signed instruction with the official a2a-sdk client."""

import argparse
import asyncio
import sys
from pathlib import Path

import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import get_message_text, get_text_parts, new_text_message
from a2a.types import Role, SendMessageRequest, TaskState

from csb_sign import Signer


async def send(args: argparse.Namespace) -> bool:
    """Prints each answer, and says whether the instruction was carried out."""
    signer = Signer(args.document, args.key, args.chain)
    # A pending instruction is held until someone decides it, for up to its 600 s.
    async with httpx.AsyncClient(timeout=610) as http:
        card = await A2ACardResolver(http, args.url).get_agent_card()
        wanted = [
            i for i in card.supported_interfaces if i.protocol_version == args.a2a
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(wanted)
        config = ClientConfig(httpx_client=http, streaming=args.stream)
        client = await create_client(card, config)

        message = new_text_message(args.text, role=Role.ROLE_USER)
        signer.sign(message, args.executor, args.scope)
        is_done = False
        async for event in client.send_message(SendMessageRequest(message=message)):
            for artifact in [*event.task.artifacts, event.artifact_update.artifact]:
                for text in get_text_parts(artifact.parts):
                    print(text, flush=True)
            if event.HasField("message"):
                print(get_message_text(event.message), flush=True)
                is_done = True
            elif not event.HasField("artifact_update"):
                source = event.task if event.HasField("task") else event.status_update
                state, said = source.status.state, source.status.message
                print(TaskState.Name(state), get_message_text(said), flush=True)
                is_done = state == TaskState.TASK_STATE_COMPLETED
        return is_done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--url", default="http://127.0.0.1:8470")
    parser.add_argument("--executor", required=True, help="the DID that is served")
    parser.add_argument("--scope", required=True, action="append")
    parser.add_argument("--document", required=True, type=Path, help="from `csb did`")
    parser.add_argument("--key", required=True, type=Path, help="in the home's keys/")
    parser.add_argument("--chain", required=True, type=Path, help="from `csb grant`")
    parser.add_argument("--a2a", choices=["1.0", "0.3"], default="1.0")
    parser.add_argument("--stream", action="store_true")
    sys.exit(0 if asyncio.run(send(parser.parse_args())) else 1)


if __name__ == "__main__":
    main()
