"""The test agent on a2a-sdk 1.x, which speaks A2A 1.0 and 0.3."""

import asyncio

from a2a.helpers import new_task, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, TaskState
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette

from agent_common import report, serve, take, work_on


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        parts = [MessageToDict(part) for part in context.message.parts]
        order = take(context.task_id, parts, context.call_context.state["headers"])
        if order.startswith("say"):
            return await event_queue.enqueue_event(new_text_message(f"Done: {order}"))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if not context.current_task:
            state, history = TaskState.TASK_STATE_SUBMITTED, [context.message]
            opened = new_task(task.task_id, task.context_id, state, history=history)
            await event_queue.enqueue_event(opened)
        await task.start_work()
        if order.startswith("ask"):
            return await task.requires_input()
        await work_on(order)
        await task.add_artifact([new_text_part(f"Done: {order}")])
        await task.complete()

    async def cancel(self, context, event_queue):
        report("canceled", context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def application(url):
    card = AgentCard(
        name="Test",
        description="Obeys orders.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["*/*"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="obey", name="Obey", description="Obeys", tags=["docs"])],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    calls = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
    return Starlette(routes=[*create_agent_card_routes(card), *calls])


asyncio.run(serve("python-1", application))
