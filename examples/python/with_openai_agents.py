"""An OpenAI Agents SDK agent that refunds under a grant. Its model is offline."""

import asyncio
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from agents import (
    Agent,
    Runner,
    ToolCallOutputItem,
    function_tool,
    set_tracing_disabled,
)
from agents.testing import ScriptedModel, assistant_message, function_call
from csb_protocol.openai_agents import guard_tool

from shop import CALLS, Shop


@function_tool
def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    return f"refunded {amount} for {order}"


async def main(shop: Shop) -> None:
    set_tracing_disabled(True)
    turns = [
        [function_call("refund", args, call_id=f"call-{n}")]
        for n, args in enumerate(CALLS)
    ]
    agent = Agent(
        name="Support",
        model=ScriptedModel([*turns, [assistant_message("Done.")]]),
        tools=[guard_tool(shop.guard, refund)],
    )
    result = await Runner.run(agent, "Refund today's orders")
    while result.interruptions:
        await asyncio.to_thread(shop.ask_the_owner)
        state = result.to_state()
        for paused in result.interruptions:
            state.approve(paused)  # This only resumes. The signed approval decides.
        result = await Runner.run(agent, state)
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, closing(Shop(Path(folder))) as shop:
        asyncio.run(main(shop))
