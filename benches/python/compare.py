"""Times one check on a chain of three links, in csb, Tenuo and Biscuit, from Python.

Each goes from its wire form to its answer. Signing is timed only in a decorated call.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import biscuit_auth as biscuit
import tenuo_core as tenuo

from csb_protocol import Guard, Node

ROUNDS, BATCH = 30, 200
HOUR = timedelta(hours=1)
TEXT = ("Update the page. " * 12)[:200]

# A case signs a fresh input, and returns the check to time on it.
Case = Callable[[], Callable[[], object]]

resources = (f"repo/docs/page-{number}" for number in itertools.count())


def cast(executor: Node) -> tuple[Node, Callable[[], str]]:
    """The sender, and a function that makes it a new chain."""
    names = ["origin:owner", "agent:planner", "agent:manager", "agent:writer"]
    owner, planner, manager, writer = nodes = [Node.in_memory(f"did:csb:acme:{n}") for n in names]
    for node in nodes:
        executor.pin(node.document())
    rule = {"action": "update", "resource": {"prefix": "repo/docs"}, "text": True}
    by_tool = {"action": "edit", "args": {"page": {"prefix": "repo/docs"}}}

    def new_chain() -> str:
        scopes = ["docs", "tools/edit"]
        chain = owner.grant(planner.did, [*scopes, "deploy"], can_delegate=True)
        chain = planner.delegate(chain, manager.did, scopes, can_delegate=True)
        return manager.delegate(chain, writer.did, scopes, policy={"rules": [rule, by_tool]})

    return writer, new_chain


def csb_admit(executor: Node, is_seen: bool) -> Case:
    writer, new_chain = cast(executor)
    seen = new_chain()

    def prepare() -> Callable[[], object]:
        instruction = {"resource": next(resources), "action": "update"}
        chain = seen if is_seen else new_chain()
        body = writer.instruct(chain, executor.did, ["docs"], TEXT, instruction=instruction)
        return lambda: executor.admit(body).require("docs")

    return prepare


def csb_decorator(executor: Node) -> Case:
    writer, new_chain = cast(executor)
    edit = Guard(executor, writer, new_chain()).tool(name="edit")(lambda page: None)
    return lambda: lambda: edit(next(resources))


def tenuo_check() -> Case:
    keys = [tenuo.SigningKey.generate() for _ in range(4)]
    may = {"update": {"resource": tenuo.Pattern("repo/docs/*")}}
    chain = [tenuo.Warrant.issue(keys[0], may, 3600, keys[1].public_key)]
    for depth in (1, 2):
        chain.append(chain[-1].attenuate(may, keys[depth], holder=keys[depth + 1].public_key))
    wire = tenuo.encode_warrant_stack(chain)
    authorizer = tenuo.Authorizer(trusted_roots=[keys[0].public_key])

    def prepare() -> Callable[[], object]:
        args = {"resource": next(resources)}
        proof = bytes(chain[-1].sign(keys[3], "update", args, int(time.time())))
        return lambda: authorizer.check_chain(
            tenuo.decode_warrant_stack_base64(wire), "update", args, proof
        )

    return prepare


def biscuit_check() -> Case:
    root = biscuit.KeyPair()
    public = root.public_key
    rights = 'right("docs"); right("deploy"); check if time($now), $now < {expiry};'
    token = biscuit.BiscuitBuilder(rights, {"expiry": datetime.now(UTC) + HOUR})
    token = token.build(root.private_key)
    for rule in ('scope("docs")', 'resource($name), $name.starts_with("repo/docs/")'):
        token = token.append(biscuit.BlockBuilder(f"check if {rule};"))
    wire = bytes(token.to_bytes())
    policy = biscuit.Policy("allow if scope($s), right($s)")
    # Its default of 1 ms would fail whenever the process is descheduled.
    limits = biscuit.AuthorizerBuilder().limits()
    limits.max_time = HOUR

    def check(resource: str) -> object:
        facts = biscuit.AuthorizerBuilder('scope("docs"); resource({name});', {"name": resource})
        facts.add_policy(policy)
        facts.set_time()
        facts.set_limits(limits)
        return facts.build(biscuit.Biscuit.from_bytes(wire, public)).authorize()

    return lambda: lambda: check(next(resources))


def main(folder: Path) -> None:
    did = "did:csb:acme:agent:executor"
    cases = {
        "csb, chain seen before": csb_admit(Node.in_memory(did), True),
        "csb, chain never seen": csb_admit(Node.in_memory(did), False),
        "biscuit": biscuit_check(),
        "tenuo": tenuo_check(),
        "csb, chain seen before, on disk": csb_admit(Node.create(folder / "a", did), True),
        "csb, a decorated call": csb_decorator(Node.in_memory(did)),
        "csb, a decorated call, on disk": csb_decorator(Node.create(folder / "b", did)),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _, (name, prepare) in itertools.product(range(ROUNDS), cases.items()):
        checks = [prepare() for _ in range(BATCH)]
        began = time.perf_counter()
        for check in checks:
            check()
        times[name].append((time.perf_counter() - began) / BATCH * 1e6)
    for name, rounds in times.items():
        low, median, high = statistics.quantiles(rounds)
        print(f"{name:32} {median:6.0f} µs   (quartiles {low:.0f} and {high:.0f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
