"""Running a function only as far as a grant allows."""

import asyncio
import copy
import functools
import inspect
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, TypeVar, cast, overload

from ._native import CallSigner, Node, SignedCall, Verdict
from .errors import Error, NotAdmittedError, RefusedError, UsageError

_F = TypeVar("_F", bound=Callable[..., Any])

_log = logging.getLogger("csb_protocol")


class Guard:
    """Guards the tool calls that `agent` makes under `chain`.

    The agent signs each call. The executor admits it, counts its budgets and keeps its record.
    """

    def __init__(self, executor: Node, agent: Node, chain: str) -> None:
        self.executor = executor
        self._signer = CallSigner(agent, chain, executor.did)

    @overload
    def tool(self, function: _F, /) -> _F: ...
    @overload
    def tool(self, /, *, name: str) -> Callable[[_F], _F]: ...
    def tool(self, function: Callable[..., Any] | None = None, /, *, name: str = "") -> Any:
        """Decorates a function or a coroutine function, whose scope is then `tools/NAME`.

        Its arguments, defaults included, are the instruction, and its outcome is recorded.
        A call that is refused or pending raises `NotAdmittedError`.
        """
        if function is None:
            return lambda function: _decorate(self, function, name)
        return _decorate(self, function, function.__name__)

    def call(self, name: str, arguments: Mapping[str, Any]) -> "Call":
        """Guards a block as one call of the tool `name`. Use it in `with` or `async with`."""
        return Call(self, name, arguments)

    def reserve(self, name: str, arguments: Mapping[str, Any]) -> Verdict:
        """Gets a call's verdict ahead of time. The next identical `call` is not charged again."""
        signed, verdict = self._admit(name, arguments)
        if verdict:
            self._signer.keep(signed)
        return verdict

    def _admit(self, name: str, arguments: Mapping[str, Any]) -> tuple[SignedCall, Verdict]:
        signed = self._signer.sign("tools/call", {"name": name, "arguments": arguments})
        verdict = self.executor.admit(signed.body)
        if verdict.status == "duplicate" and verdict.instruction_id:
            verdict = self.executor.recheck(verdict.instruction_id)
        if CallSigner.leaves_open(verdict.status, verdict.code):
            self._signer.keep(signed)
        elif not verdict and verdict.instruction_id:
            self.executor.release_events(verdict.instruction_id)
        return signed, verdict


class Call:
    """One guarded call, from `Guard.call`. Entering starts it, and leaving records its outcome."""

    verdict: Verdict
    """Who is behind the call. It is set on entering."""

    outcome: Literal["completed", "failed", "canceled", "not_acted"] | None = None
    """What to record, if not `completed` or, after an exception, `failed`."""

    def __init__(self, guard: Guard, name: str, arguments: Mapping[str, Any]) -> None:
        self._guard, self._name, self._arguments = guard, name, arguments
        self._lock = threading.Lock()
        self._is_used = False
        self._started: tuple[str, str] | None = None

    def __enter__(self) -> Self:
        with self._lock:
            if self._is_used:
                raise UsageError("this call has been entered before. Get another from the guard.")
            self._is_used = True
            self._start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        # An exception's text may quote the arguments, so only its type is recorded.
        if kind is None:
            self._finish(self.outcome or "completed", "the host says so")
        elif issubclass(kind, asyncio.CancelledError | KeyboardInterrupt):
            self._finish(self.outcome or "canceled", kind.__name__)
        else:
            self._finish(self.outcome or "failed", kind.__name__)

    async def __aenter__(self) -> Self:
        try:
            return await asyncio.to_thread(self.__enter__)
        except asyncio.CancelledError:
            # The thread goes on, and may start an instruction that nobody will run.
            await uncancelled(self._abandon)
            raise

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        await uncancelled(self.__exit__, kind)

    def _start(self) -> None:
        executor = self._guard.executor
        _, self.verdict = self._guard._admit(self._name, self._arguments)
        instruction_id = self.verdict.require(f"tools/{self._name}")
        if self.verdict.sandbox not in (None, "full"):
            reason = f"the call must run in the sandbox `{self.verdict.sandbox}`, and has none"
            executor.finish(instruction_id, "not_acted", reason, attempt=self.verdict.audit_id)
            next_step = "Ask the executor's operator to promote your domain to `full`."
            raise RefusedError(f"{reason}. {next_step}", "sandbox_restriction")
        try:
            self._started = instruction_id, executor.start(instruction_id)
        except RefusedError:
            # It has lost its authority since the verdict.
            self.verdict = executor.recheck(instruction_id)
            if self.verdict:
                raise
            raise NotAdmittedError(self.verdict) from None

    def _abandon(self) -> None:
        with self._lock:
            self._is_used = True
            self._finish("not_acted", "the caller was cancelled before it ran")

    def _finish(self, outcome: Any, reason: str) -> None:
        if self._started is None:
            return
        (instruction_id, attempt), self._started = self._started, None
        try:
            self._guard.executor.finish(instruction_id, outcome, reason, attempt=attempt)
            self._guard.executor.release_events(instruction_id)
        except Error as error:
            # The work is done. To raise now would hide its result, and invite a second run.
            _log.error("could not record the outcome of %s: %s", instruction_id, error)


async def uncancelled(function: Callable[..., object], *args: Any) -> None:
    """Runs `function` on a thread, even if the task is cancelled before a thread is free."""
    await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, function, *args))


def _decorate(guard: Guard, function: _F, name: str) -> _F:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{name} is a generator, whose work comes after its call. Use `with guard.call(...)`."
        )
    signature = inspect.signature(function)

    if inspect.iscoroutinefunction(function):

        @functools.wraps(function)
        async def run_async(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            async with guard.call(name, _take_arguments(bound)):
                return await function(*bound.args, **bound.kwargs)

        return cast(_F, run_async)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        with guard.call(name, _take_arguments(bound)):
            result = function(*bound.args, **bound.kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise UsageError(f"{name} returned a coroutine. Declare it with `async def`.")
            return result

    return cast(_F, run)


def _take_arguments(bound: inspect.BoundArguments) -> dict[str, Any]:
    """The arguments by name. `bound` gets copies, which no caller can change after the check."""
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for position, (name, parameter) in enumerate(bound.signature.parameters.items()):
        if position == 0 and name in ("self", "cls"):
            continue
        value = bound.arguments[name] = _copy(bound.arguments[name])
        more = value if parameter.kind is parameter.VAR_KEYWORD else {name: value}
        if twice := arguments.keys() & more.keys():
            raise TypeError(f"multiple values for argument {min(twice)!r}")
        arguments |= more
    return arguments


def _copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except (TypeError, RecursionError):
        reason = f"a value of type {type(value).__name__} has no JSON form"
        next_step = "Pass str, int, float, bool, None, list or dict."
        raise RefusedError(f"{reason}. {next_step}", "malformed") from None
