"""Guards the function tools of the OpenAI Agents SDK."""

import asyncio
import copy
import json
from contextlib import AsyncExitStack
from typing import Any

from agents import FunctionTool, RunContextWrapper
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from .errors import NotAdmittedError, RefusedError, UsageError
from .guard import Guard


def guard_tool(guard: Guard, tool: FunctionTool) -> FunctionTool:
    """A copy of `tool` that runs only what the guard admits.

    The model is told of a refusal. A pending call interrupts the run. After `state.approve`,
    it runs only if the executor has its signed approvals.
    """
    if tool.needs_approval is not False:
        raise UsageError(
            f"{tool.name} has its own `needs_approval`. Put `approval` in the grant's rule instead."
        )
    guarded, hooks = copy.copy(tool), _Hooks(guard, tool)
    guarded.needs_approval, guarded.on_invoke_tool = hooks.needs_approval, hooks.invoke
    return guarded


class _Hooks:
    def __init__(self, guard: Guard, tool: FunctionTool) -> None:
        self._guard, self._tool = guard, tool
        # The SDK turns a tool's exception into text for the model. This copy lets it through.
        self._raising = set_function_tool_failure_error_function(copy.copy(tool), None)
        # What `needs_approval` has heard and `invoke` is yet to tell, so that it is recorded once.
        self._refusals: dict[tuple[str, str], str] = {}

    async def needs_approval(
        self, run: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        try:
            verdict = await asyncio.to_thread(self._guard.reserve, self._name, arguments)
        except RefusedError:
            return False  # It cannot be signed, and `invoke` will say so.
        if verdict.status == "refused":
            self._refusals[call_id, json.dumps(arguments)] = str(NotAdmittedError(verdict))
        return verdict.status == "pending"

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        try:
            arguments = json.loads(text or "{}")
        except (ValueError, RecursionError):
            return "the arguments are not JSON. Call the tool again with a JSON object."
        # The tool gets what was checked, even if the model named an argument twice.
        text = json.dumps(arguments)
        if refusal := self._refusals.pop((context.tool_call_id, text), None):
            return refusal
        async with AsyncExitStack() as stack:
            try:
                call = await stack.enter_async_context(self._guard.call(self._name, arguments))
            except (NotAdmittedError, RefusedError) as error:
                return str(error)
            try:
                return await self._raising.on_invoke_tool(context, text)
            except Exception as error:
                call.outcome = "failed"
                told = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=self._tool, context=context, error=error
                )
                if told is None:
                    raise
                return told

    @property
    def _name(self) -> str:
        return self._tool.qualified_name
