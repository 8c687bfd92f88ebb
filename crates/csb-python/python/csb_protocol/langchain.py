"""Guards every tool of a LangChain agent."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command, interrupt

from .errors import NotAdmittedError, RefusedError
from .guard import Call, Guard

_Result = ToolMessage | Command[Any]


class GuardMiddleware(AgentMiddleware[Any, Any]):
    """For `create_agent(middleware=[...])`. List it last, so that it checks what the tool gets.

    The model is told of a refusal. A pending call interrupts the run, with its verdict as the
    value. On resuming, it runs only if the executor has its signed approvals.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        with ExitStack() as stack:
            try:
                call = stack.enter_context(self._call(request))
            except (NotAdmittedError, RefusedError) as error:
                return _pause_or_refuse(request, error)
            return _note_outcome(call, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        async with AsyncExitStack() as stack:
            try:
                call = await stack.enter_async_context(self._call(request))
            except (NotAdmittedError, RefusedError) as error:
                return _pause_or_refuse(request, error)
            return _note_outcome(call, await handler(request))

    def _call(self, request: ToolCallRequest) -> Call:
        return self._guard.call(request.tool_call["name"], request.tool_call["args"])


def _pause_or_refuse(request: ToolCallRequest, error: Exception) -> ToolMessage:
    name, call_id = request.tool_call["name"], request.tool_call["id"]
    # `interrupt` returns once for each earlier resume, and then raises. No resume is an approval.
    while isinstance(error, NotAdmittedError) and error.verdict.status == "pending":
        interrupt({"tool": name, "tool_call_id": call_id, **error.verdict.to_dict()})
    return ToolMessage(str(error), name=name, tool_call_id=call_id, status="error")


def _note_outcome(call: Call, result: _Result) -> _Result:
    if isinstance(result, ToolMessage) and result.status == "error":
        call.outcome = "failed"
    return result
