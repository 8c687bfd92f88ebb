import asyncio
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from csb_protocol import (
    AsyncNode,
    Node,
    NotAdmittedError,
    RefusedError,
    UnavailableError,
    UsageError,
)


def test_a_verdict_has_the_members_of_its_json(world):
    body = world.message(instruction={"resource": "a", "action": "fix", "args": {"n": [1, 2.5]}})
    verdict = world.shop.admit(body)
    assert verdict and (verdict.status, verdict.code, verdict.text) == ("admitted", None, "Fix it")
    assert verdict.instruction["args"] == {"n": [1, 2.5]}
    assert verdict.chain == [world.owner.did, world.agent.did]
    assert verdict.parts == [{"text": "Fix it"}]
    written = verdict.to_dict()
    for name in ("status", "code", "reason", "next_step", "level", "scope", "audit_id", "sandbox"):
        assert getattr(verdict, name) == written[name]
    assert verdict.require("docs") == written["instruction_id"]
    with pytest.raises(RefusedError) as raised:
        verdict.require("billing")
    assert raised.value.code == "scope_violation"

    replay = world.shop.admit(body.decode())
    assert not replay and (replay.status, replay.code, replay.text) == ("refused", "replayed", "")
    with pytest.raises(NotAdmittedError):
        replay.require("docs")


def test_only_an_admitted_verdict_is_true(world):
    noted = world.shop.admit(world.message(level="inform"))
    assert (noted.status, bool(noted)) == ("noted", False)
    assert world.shop.admit(world.message(jti="once"))
    again = world.shop.admit(world.message(jti="once"))
    assert (again.status, bool(again)) == ("duplicate", False)


@pytest.mark.parametrize("body", [b"", b"\xff\x00", "{}", bytearray(b"[" * 100_000)], ids=range(4))
def test_junk_is_a_refusal(world, body):
    assert world.shop.admit(body).status == "refused"


def test_the_command_and_the_package_share_a_home(world):
    chain = world.csb("owner", "grant", world.agent.did, "--scope", "docs")
    body = world.agent.instruct(chain, world.shop.did, ["docs"], "Fix 错别字")
    written = json.loads(world.csb("shop", "--json", "admit", "-", input=body.decode()))
    assert world.shop.recheck(written["instruction_id"], body).to_dict() == written
    assert world.shop.admit(body).code == "replayed"


def test_delegation_narrows_and_revocation_reaches_down(world):
    helper = Node.in_memory("did:csb:acme:agent:helper")
    helper.pin(world.owner.document())
    helper.import_signed(world.owner.endorse(helper.document()))
    root = world.grant(["docs/*"], can_delegate=True, lifetime=timedelta(hours=1))
    with pytest.raises(RefusedError):
        world.agent.delegate(root, helper.did, ["billing"])
    chain = world.agent.delegate(root, helper.did, ["docs/api"], max_uses=2)

    def send():
        return world.shop.admit(helper.instruct(chain, world.shop.did, ["docs/api"], "Fix it"))

    first = send()
    assert first.chain[-1] == helper.did
    world.shop.start(first.instruction_id)
    world.shop.import_signed(world.owner.revoke(root))
    assert send().code == world.shop.recheck(first.instruction_id).code == "revoked"
    [event] = world.shop.events()
    assert event["kind"] == "revoked" and world.shop.ack_event(event["id"])
    assert world.shop.events() == [] and world.shop.tick() >= 0


def test_an_approver_signs_what_it_has_reviewed(world):
    asked = {"resource": "orders", "action": "refund", "args": {"order": "a", "amount": 900}}
    body = world.agent.instruct(world.chain, world.shop.did, ["tools/refund"], instruction=asked)
    pending = world.shop.admit(body)
    assert (pending.status, pending.awaits) == ("pending", ["approval"])
    assert world.shop.approvals(world.agent.did) == []
    [request] = json.loads(json.dumps(world.shop.approvals(world.owner.did)))
    with pytest.raises(TypeError):
        world.owner.approve(request)
    reviewed = world.owner.review(request)
    assert (reviewed.instruction, reviewed.parts) == (asked, [{"data": asked}])
    assert (reviewed.executor, reviewed.chain) == (world.shop.did, pending.chain)
    world.shop.import_signed(world.owner.approve(reviewed))
    attempt = world.shop.start(reviewed.instruction_id)
    assert world.budget() == (900, 0)
    world.shop.finish(pending.instruction_id, "not_acted", "the bank is shut", attempt=attempt)
    assert world.budget() == (0, 0)


def test_the_ledger_is_read_in_pages(world):
    ids = [world.shop.admit(world.message()).instruction_id for _ in range(3)]
    whole, paged, after = world.records(), [], None
    while (page := world.shop.records(after=after, limit=2))["next"]:
        paged, after = paged + page["items"], page["next"]
    assert paged + page["items"] == whole
    assert len(whole) == world.shop.verify_ledger()["head"]["size"]
    [record] = world.shop.records(instruction_id=ids[1])["items"]
    assert record["event"]["instruction_id"] == ids[1]


def test_a_follower_takes_revocations_from_its_registry(world, registry):
    world.owner.follow(registry)
    world.shop.follow(registry)
    assert world.shop.admit(world.message())
    world.shop.close()
    world.owner.revoke(world.docs)
    world.owner.sync()
    with Node.open(world.folder / "shop") as shop:
        assert shop.admit(world.message()).code == "revoked"


def test_a_key_under_a_passphrase_signs_only_with_it(world):
    world.csb("owner", "key", "lock", env={**os.environ, "CSB_NEW_PASSPHRASE": "open sesame"})
    with pytest.raises(UnavailableError, match="passphrase"):
        Node.open(world.folder / "owner").grant(world.agent.did, ["docs"])
    world.docs = Node.open(world.folder / "owner", passphrase="open sesame").grant(
        world.agent.did, ["docs"]
    )
    assert world.shop.admit(world.message())


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda w: Node.open(w.folder / "none"), UnavailableError, "no home here"),
        (lambda w: Node.create(w.folder / "shop", w.shop.did), UnavailableError, "shop"),
        (lambda w: Node.in_memory("bob"), RefusedError, "DID"),
        (lambda w: w.grant("docs"), TypeError, "str"),
        (lambda w: w.grant(["docs"], max_use=1), TypeError, "max_use"),
        (lambda w: w.grant(["docs"], lifetime=60), TypeError, "lifetime"),
        (lambda w: w.grant(["docs"], policy={"rules": [{}]}), RefusedError, "action"),
        (lambda w: w.grant(["docs"], policy={}), RefusedError, "no rules"),
        (lambda w: w.owner.grant(w.agent.did, ["docs"], at=[]), RefusedError, "empty"),
        (lambda w: w.owner.instruct("", w.shop.did, ["docs"], "x"), UsageError, "chain is empty"),
        (lambda w: w.message(parts=[{"text": "a", "url": "b"}]), RefusedError, "exactly one"),
        (lambda w: w.owner.follow("http://registry.invalid"), RefusedError, "https"),
        (lambda w: w.owner.review({}), UsageError, "not a request"),
        (lambda w: w.shop.admit({}), TypeError, "bytes"),
        (lambda w: w.shop.finish("x", "done"), UsageError, "outcome"),
        (lambda w: w.shop.close() or w.shop.admit(b""), UsageError, "closed"),
    ],
)
def test_misuse_is_a_typed_exception(world, mistake, kind, words):
    with pytest.raises(kind, match=words) as raised:
        mistake(world)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_threads_admit_a_message_once(world):
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(world.shop.admit, [world.message()] * 8))
    assert sorted(it.status for it in verdicts) == ["admitted"] + ["refused"] * 7


HOLD_THE_LOCK = """
import sqlite3, sys
store = sqlite3.connect(sys.argv[1])
store.execute("BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()
"""


def test_a_call_that_waits_lets_other_threads_run(world):
    """If `admit` kept the GIL, nobody could end the process that holds the store's lock."""
    body, interval = world.message(), sys.getswitchinterval()
    command = [sys.executable, "-c", HOLD_THE_LOCK, world.folder / "shop/csb.db"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
        ThreadPoolExecutor(1) as pool,
    ):
        holder.stdout.readline()
        # So that the new thread keeps the GIL until it gives that up by itself.
        sys.setswitchinterval(100)
        try:
            admitting = pool.submit(world.shop.admit, body)
            assert admitting.running()
        finally:
            sys.setswitchinterval(interval)
        holder.stdin.close()
        assert admitting.result()


def test_async_node_has_every_method(world):
    public = {name for name in dir(Node) if not name.startswith("_")}
    assert public - set(dir(AsyncNode)) == {"in_memory"}

    async def run():
        async with await AsyncNode.open(world.folder / "shop") as shop:
            verdicts = await asyncio.gather(*(shop.admit(world.message()) for _ in range(5)))
            await shop.finish(verdicts[0].instruction_id, outcome="failed")
        with pytest.raises(UsageError):
            await shop.events()
        return verdicts

    assert all(asyncio.run(run()))
    assert world.kinds() == ["admitted"] * 5 + ["failed"]
