"""The test agent on a2a-sdk 0.3."""

import asyncio

from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, Task, TaskState, TaskStatus, TextPart
from a2a.utils import new_agent_text_message

from agent_common import report, serve, take, work_on


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        parts = [part.model_dump(mode="json", exclude_none=True) for part in context.message.parts]
        order = take(context.task_id, parts, context.call_context.state["headers"])
        if order.startswith("say"):
            return await event_queue.enqueue_event(new_agent_text_message(f"Done: {order}"))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if not context.current_task:
            status = TaskStatus(state=TaskState.submitted)
            await event_queue.enqueue_event(
                Task(id=task.task_id, context_id=task.context_id, status=status)
            )
        await task.start_work()
        if order.startswith("ask"):
            return await task.requires_input(final=True)
        # This SDK tells a new subscriber nothing until there is news. It also freezes if a task
        # is cancelled while a subscriber who has hung up has news unread.
        work = asyncio.create_task(work_on(order))
        while not (await asyncio.wait([work], timeout=0.25))[0]:
            await task.start_work()
        await task.add_artifact([Part(TextPart(text=f"Done: {order}"))])
        await task.complete()

    async def cancel(self, context, event_queue):
        report("canceled", context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def application(url):
    card = AgentCard(
        name="Test",
        description="Obeys orders.",
        version="1.0.0",
        url=url,
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["*/*"],
        default_output_modes=["text/plain"],
        skills=[],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore())
    return A2AStarletteApplication(card, handler).build()


asyncio.run(serve("python-0.3", application))
