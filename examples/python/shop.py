"""The refund story that both framework examples tell.

"Refund up to 500 an order and 2,000 a day. Above 500, ask me."
"""

from pathlib import Path

from csb_protocol import Guard, Node

POLICY = """
[[rules]]
action = "refund"
args.order = { glob = "ord-*" }
args.amount = { min = 1, max = 500 }
spend.refunds = "amount"

[[rules]]
action = "refund"
args.order = { glob = "ord-*" }
args.amount = { min = 1 }
spend.refunds = "amount"
approval = true

[budgets.refunds]
total = 2000
per = "1d"
"""

# The offline models ask for these: one that is allowed, one that needs approval, and
# one that is over the budget.
CALLS = [
    {"order": "ord-1", "amount": 400},
    {"order": "ord-2", "amount": 1200},
    {"order": "ord-3", "amount": 450},
]


class Shop:
    """An owner, their support agent, and the shop's executor, each with a home."""

    def __init__(self, folder: Path) -> None:
        # A real owner's home is on another machine, where the agent cannot reach it.
        self.owner = Node.create(folder / "owner", "did:csb:acme:origin:owner")
        self.agent = Node.create(folder / "agent", "did:csb:acme:agent:support")
        self.executor = Node.create(folder / "shop", "did:csb:acme:agent:shop")
        self.executor.pin(self.owner.document())
        self.executor.pin(self.agent.document())
        self.owner.pin(self.agent.document())
        self.chain = self.owner.grant(
            self.agent.did, ["tools/refund"], at=[self.executor.did], policy=POLICY
        )
        self.guard = Guard(self.executor, self.agent, self.chain)

    def ask_the_owner(self) -> None:
        for request in self.executor.approvals(self.owner.did):
            reviewed = self.owner.review(request)
            print("the owner approves", reviewed.instruction)
            self.executor.import_signed(self.owner.approve(reviewed))

    def close(self) -> None:
        print("left today:", self.executor.budgets(self.chain)[0]["left"])
        for node in (self.owner, self.agent, self.executor):
            node.close()
