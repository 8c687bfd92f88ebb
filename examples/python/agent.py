"""An ordinary a2a-sdk agent, which knows nothing of CSB: `python agent.py [PORT]`."""

import asyncio
import socket
import sys

import uvicorn
from a2a.helpers import new_task, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    TaskState,
)
from starlette.applications import Starlette


class Writer(AgentExecutor):
    """Pretends to edit the docs. It takes a minute if told to work "slowly"."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        text = context.get_user_input()
        print(f"working on {text!r}", flush=True)
        task = updater(context, event_queue)
        if context.message and not context.current_task:
            # With the message in its history, a task whose id was lost can be found.
            state, history = TaskState.TASK_STATE_SUBMITTED, [context.message]
            opened = new_task(task.task_id, task.context_id, state, history=history)
            await event_queue.enqueue_event(opened)
        await task.start_work()
        await asyncio.sleep(60 if "slowly" in text else 0)
        await task.add_artifact([new_text_part(f"Done: {text}")])
        await task.complete(new_text_message("Finished."))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        print("canceled", flush=True)
        await updater(context, event_queue).cancel()


def updater(context: RequestContext, event_queue: EventQueue) -> TaskUpdater:
    return TaskUpdater(event_queue, context.task_id or "", context.context_id or "")


def application(url: str) -> Starlette:
    card = AgentCard(
        name="Writer",
        description="Edits the documentation.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=v)
            for v in ("1.0", "0.3")
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="edit", name="Edit", description="Edits", tags=["docs"])],
    )
    handler = DefaultRequestHandler(Writer(), InMemoryTaskStore(), card)
    calls = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
    return Starlette(routes=[*create_agent_card_routes(card), *calls])


def main() -> None:
    # Loopback only: whoever can reach this port goes around `csb serve`.
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9999
    listener = socket.create_server(("127.0.0.1", port))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    print(f"listening on {url}", flush=True)
    config = uvicorn.Config(application(url), log_level="warning")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
