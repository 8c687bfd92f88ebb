"""The same cases, through LangChain (sync and async) and the OpenAI Agents SDK."""

import asyncio

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from csb_protocol import UsageError
from csb_protocol.langchain import GuardMiddleware
from csb_protocol.openai_agents import guard_tool

agents.set_tracing_disabled(True)


class Run:
    """An agent whose model makes `calls` in one turn. `told` is what its tools answered."""

    def __init__(self, world, *calls):
        self.ran = []

        def refund(order: str, amount: int, note: str = "none") -> str:
            """Refunds an order."""
            if order == "broken":
                raise ToolException("the bank is shut")
            self.ran.append(amount)
            return "refunded"

        self.start(world.guard, refund, {f"call-{n}": args for n, args in enumerate(calls)})


class OfflineModel(GenericFakeChatModel):
    def bind_tools(self, *args, **kwargs):
        return self


class LangChain(Run):
    def start(self, guard, refund, calls):
        calls = [{"name": "refund", "args": args, "id": id} for id, args in calls.items()]
        model = OfflineModel(messages=iter([AIMessage("", tool_calls=calls), AIMessage("Done.")]))
        refund = tool(refund)
        refund.handle_tool_error = True
        middleware = [GuardMiddleware(guard)]
        self.agent = create_agent(
            model, [refund], middleware=middleware, checkpointer=InMemorySaver()
        )
        self.step({"messages": ["Go"]})

    def resume(self):
        self.step(Command(resume={it.id: True for it in self.paused}))

    def step(self, given):
        state = self.invoke(given, {"configurable": {"thread_id": "1"}})
        self.paused = state.get("__interrupt__", [])
        assert all(it.value["status"] == "pending" for it in self.paused)
        self.told = [it.content for it in state["messages"] if isinstance(it, ToolMessage)]

    def invoke(self, *args):
        return self.agent.invoke(*args)


class AsyncLangChain(LangChain):
    def invoke(self, *args):
        return asyncio.run(self.agent.ainvoke(*args))


class OpenAI(Run):
    def start(self, guard, refund, calls):
        calls = [function_call("refund", args, call_id=id) for id, args in calls.items()]
        model = ScriptedModel([calls, [assistant_message("Done.")]])
        refund = agents.function_tool(refund, failure_error_function=lambda _, error: str(error))
        self.agent = agents.Agent(name="Support", model=model, tools=[guard_tool(guard, refund)])
        self.step("Go")

    def resume(self):
        state = self.result.to_state()
        for paused in self.paused:
            state.approve(paused)
        self.step(state)

    def step(self, given):
        self.result = asyncio.run(agents.Runner.run(self.agent, given))
        self.paused = self.result.interruptions
        items = self.result.new_items
        self.told = [it.output for it in items if isinstance(it, agents.ToolCallOutputItem)]


each_framework = pytest.mark.parametrize("start", [LangChain, AsyncLangChain, OpenAI])
SMALL, LARGE = {"order": "a", "amount": 400}, {"order": "b", "amount": 900}


@each_framework
def test_each_call_is_charged_once(world, start):
    run = start(world, SMALL, SMALL)
    assert (run.ran, run.told, world.budget()) == ([400, 400], ["refunded"] * 2, (800, 0))
    assert world.kinds().count("completed") == 2


@each_framework
def test_the_model_is_told_of_a_refusal(world, start):
    run = start(world, {"order": "a", "amount": "400"}, {"order": "a", "amount": 2**60})
    assert "constraint_violation" in run.told[0] and "malformed" in run.told[1]
    assert (run.ran, run.paused, world.kinds()) == ([], [], ["refused"])


@each_framework
def test_a_tools_error_is_recorded(world, start):
    run = start(world, {"order": "broken", "amount": 1})
    assert (run.told, world.kinds()[-1]) == (["the bank is shut"], "failed")


@each_framework
def test_an_approved_call_runs_on_resuming(world, start):
    run = start(world, SMALL, LARGE)
    assert (len(run.paused), run.ran, world.budget()) == (1, [400], (400, 900))
    world.approve()
    run.resume()
    assert (run.paused, run.ran, world.budget()) == ([], [400, 900], (1300, 0))
    assert world.kinds().count("pending") == 1


@each_framework
def test_resuming_is_no_approval(world, start):
    run = start(world, LARGE)
    run.resume()
    assert (run.ran, world.budget(), len(world.shop.approvals())) == ([], (0, 900), 1)
    if start is OpenAI:
        assert run.told[0].startswith("pending")
        return
    run.resume()
    assert run.paused and not run.ran
    world.approve()
    run.resume()
    assert (run.ran, world.budget()) == ([900], (900, 0))


@each_framework
def test_a_declined_call_is_not_asked_again(world, start):
    run = start(world, LARGE)
    world.decline()
    run.resume()
    assert "declined" in run.told[0]
    assert (run.ran, run.paused, world.shop.approvals(), world.budget()) == ([], [], [], (0, 0))


@each_framework
def test_a_revocation_during_the_pause_holds(world, start):
    run = start(world, LARGE)
    world.approve()
    world.shop.import_signed(world.owner.revoke(world.chain))
    run.resume()
    assert "revoked" in run.told[0] and not run.ran


def test_a_tools_own_approval_is_not_dropped(world):
    asking = agents.function_tool(lambda: "", name_override="refund", needs_approval=True)
    with pytest.raises(UsageError, match="needs_approval"):
        guard_tool(world.guard, asking)
