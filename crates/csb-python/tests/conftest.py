import subprocess
from pathlib import Path

import pytest

from csb_protocol import Guard, Node

ROOT = Path(__file__).parents[3]


def rule(amount, **more):
    args = {"order": {}, "amount": amount, "note": {"optional": True}}
    return {"action": "refund", "args": args, "spend": {"refunds": "amount"}, **more}


POLICY = {
    "rules": [rule({"min": 1, "max": 500}), rule({"min": 1}, approval=True)],
    "budgets": {"refunds": {"total": 2000}},
}


class World:
    """Three homes, and a grant to refund up to 500, or more with approval, and 2,000 in all."""

    def __init__(self, folder):
        self.folder = folder
        self.owner = Node.create(folder / "owner", "did:csb:acme:origin:owner")
        self.agent = Node.create(folder / "agent", "did:csb:acme:agent:support")
        self.shop = Node.create(folder / "shop", "did:csb:acme:agent:shop")
        self.shop.pin(self.owner.document())
        self.shop.pin(self.agent.document())
        self.owner.pin(self.agent.document())
        self.chain = self.grant(["tools/refund"], policy=POLICY)
        self.guard = Guard(self.shop, self.agent, self.chain)
        self.docs = self.grant(["docs"])

    def grant(self, scopes, **terms):
        return self.owner.grant(self.agent.did, scopes, at=[self.shop.did], **terms)

    def message(self, **order):
        return self.agent.instruct(self.docs, self.shop.did, ["docs"], "Fix it", **order)

    def approve(self):
        [request] = self.shop.approvals()
        self.shop.import_signed(self.owner.approve(self.owner.review(request)))

    def decline(self):
        [request] = self.shop.approvals()
        self.shop.import_signed(self.owner.decline(request))

    def budget(self):
        [balance] = self.shop.budgets(self.chain)
        return int(balance["spent"]), int(balance["held"])

    def records(self):
        return self.shop.records(limit=1000)["items"]

    def kinds(self):
        """The kinds of the ledger's records about instructions, in order."""
        return [it["event"]["kind"] for it in self.records() if "instruction_id" in it["event"]]

    def csb(self, home, *arguments, **options):
        command = ["csb", "--home", self.folder / home, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    for node in (world.owner, world.agent, world.shop):
        node.close()


@pytest.fixture
def serve(world):
    """Starts `csb serve` on a home, and returns its URL."""
    servers = []

    def start(home, *flags):
        command = ["csb", "--home", world.folder / home, "serve", "--listen", "127.0.0.1:0", *flags]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[-1].stdout.readline().removeprefix("listening on ").strip()

    yield start
    for server in servers:
        server.kill()
        server.communicate()


@pytest.fixture
def registry(world, serve):
    """The URL of a registry that the owner and the shop may follow."""
    with Node.create(world.folder / "registry", "did:csb:acme:agent:registry") as node:
        for member in (world.owner, world.shop):
            node.pin(member.document())
            member.pin(node.document())
    return serve("registry", "--registry")
