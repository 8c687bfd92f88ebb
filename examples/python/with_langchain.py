"""A LangChain agent that refunds under a grant. Its model is offline."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from csb_protocol.langchain import GuardMiddleware
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from shop import CALLS, Shop


def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    return f"refunded {amount} for {order}"


class OfflineModel(GenericFakeChatModel):
    def bind_tools(self, *args: object, **kwargs: object) -> Self:
        return self


def main(shop: Shop) -> None:
    turns = [
        AIMessage("", tool_calls=[{"name": "refund", "args": args, "id": f"call-{n}"}])
        for n, args in enumerate(CALLS)
    ]
    agent = create_agent(
        OfflineModel(messages=iter([*turns, AIMessage("Done.")])),
        [refund],
        middleware=[GuardMiddleware(shop.guard)],
        checkpointer=InMemorySaver(),
    )
    config: RunnableConfig = {"configurable": {"thread_id": "1"}}
    state = agent.invoke({"messages": [HumanMessage("Refund today's orders")]}, config)
    while "__interrupt__" in state:
        shop.ask_the_owner()
        state = agent.invoke(Command(resume=True), config)
    for message in state["messages"]:
        if isinstance(message, ToolMessage):
            print(message.content)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, closing(Shop(Path(folder))) as shop:
        main(shop)
