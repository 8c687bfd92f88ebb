import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from csb_protocol import Guard, Node, NotAdmittedError, RefusedError, UsageError


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(world, ran):
    @world.guard.tool
    def refund(order, amount=100, *, note=None):
        ran.append(amount)
        if note:
            raise ValueError(note)
        return "done"

    return refund


def verdict_of(function, *args, **kwargs):
    with pytest.raises(NotAdmittedError) as raised:
        function(*args, **kwargs)
    return raised.value.verdict


def test_a_call_is_charged_and_recorded(world, refund, ran):
    assert refund("a", 300) == refund(order="a") == "done"
    assert (ran, world.budget()) == ([300, 100], (400, 0))
    assert world.kinds() == ["admitted", "started", "completed"] * 2


def test_a_refused_call_is_recorded_and_not_run(world, refund, ran):
    assert verdict_of(refund, "a", "300").code == "constraint_violation"
    assert verdict_of(world.guard.tool(name="wipe")(ran.append), 1).code == "scope_violation"
    world.shop.import_signed(world.owner.revoke(world.chain))
    assert verdict_of(refund, "a").code == "revoked"
    assert (ran, world.kinds()) == ([], ["refused"] * 3)


def test_a_failure_is_recorded_without_its_secrets(world, refund):
    with pytest.raises(ValueError, match="hunter2"):
        refund("card-4111", note="hunter2")
    ledger = json.dumps(world.records())
    assert world.kinds()[-1] == "failed" and "ValueError" in ledger
    assert "hunter2" not in ledger and "card-4111" not in ledger
    assert world.budget() == (100, 0)


def test_an_approved_call_runs_once_even_after_a_restart(world, refund, ran):
    first, again = verdict_of(refund, "a", 900), verdict_of(refund, "a", 900)
    assert (again.status, again.instruction_id) == ("pending", first.instruction_id)
    assert world.budget() == (0, 900)
    [request] = world.shop.approvals()
    assert world.owner.review(request).instruction["args"]["amount"] == 900
    world.approve()

    world.agent.close()
    guard = Guard(world.shop, Node.open(world.folder / "agent"), world.chain)
    refund = guard.tool(refund.__wrapped__)
    assert refund("a", 900) == "done"
    assert (ran, world.budget()) == ([900], (900, 0))
    assert verdict_of(refund, "a", 900).instruction_id != first.instruction_id


def test_an_approval_covers_only_its_own_arguments(world, refund, ran):
    verdict_of(refund, "a", 900)
    world.approve()
    assert verdict_of(refund, "b", 900).status == "pending" and not ran


def test_a_declined_call_is_refused(world, refund, ran):
    verdict_of(refund, "a", 900)
    world.decline()
    assert verdict_of(refund, "a", 900).code == "declined"
    assert (ran, world.shop.approvals(), world.budget()) == ([], [], (0, 0))


def test_threads_cannot_overspend(world, refund, ran):
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(refund, "a", 300) for _ in range(16)]
    assert {it.exception().verdict.code for it in calls if it.exception()} == {"over_budget"}
    assert ran == [300] * 6


def test_every_kind_of_parameter_is_checked(world):
    args = {"path": {"one_of": ["a"]}, "more": {"max_length": 1}, "flag": {"optional": True}}
    chain = world.grant(["tools/*"], policy={"rules": [{"action": "read", "args": args}]})
    guard = Guard(world.shop, world.agent, chain)

    class Files:
        @guard.tool
        def read(self, path, /, *more, **options):
            return path, more, options

    read, mutable = Files().read, ["x" * 100_000]
    assert read("a", mutable, flag=True) == ("a", (mutable,), {"flag": True})
    assert read("a", mutable)[1][0] is not mutable
    for args, options in [(["b"], {}), (["a", 1, 2], {}), (["a"], {"force": True})]:
        assert verdict_of(read, *args, **options).code == "constraint_violation"
    with pytest.raises(TypeError, match="path"):
        read("b", path="a")


def loop():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value",
    [
        b"secret",
        {1: "secret"},
        float("nan"),
        2**60,
        2**80,
        "secret\ud800",
        loop(),
        threading.Lock(),
    ],
    ids=range(8),
)
def test_an_argument_that_cannot_be_signed_stops_the_call(refund, ran, value):
    with pytest.raises(RefusedError) as raised:
        refund(value)
    assert raised.value.code == "malformed" and "secret" not in str(raised.value) and not ran


def test_work_that_would_run_after_its_call_is_not_guarded(world):
    with pytest.raises(UsageError, match="generator"):
        world.guard.tool(lambda: (yield))
    with pytest.raises(UsageError, match="async def"):
        world.guard.tool(name="refund")(lambda order, amount: asyncio.sleep(0))("a", 1)


def test_an_origin_needs_a_grant(world):
    with pytest.raises(UsageError, match="chain is empty"):
        Guard(world.shop, world.owner, "")
    with pytest.raises(RefusedError) as raised:
        Guard(world.shop, world.owner, world.chain)
    assert raised.value.code == "wrong_holder"


def test_a_block_can_say_that_it_did_nothing(world):
    with world.guard.call("refund", {"order": "a", "amount": 300}) as call:
        assert call.verdict.chain[0] == world.owner.did and world.budget() == (300, 0)
        call.outcome = "not_acted"
    assert world.budget() == (0, 0)
    with pytest.raises(UsageError, match="entered before"):
        call.__enter__()


def test_a_result_is_not_lost_with_its_record(world, caplog):
    @world.guard.tool
    def refund(order, amount):
        world.shop.close()
        return "done"

    assert refund("a", 1) == "done" and "could not record the outcome" in caplog.text


def test_a_coroutine_is_guarded_to_its_end(world):
    async def run():
        is_running = asyncio.Event()

        @world.guard.tool
        async def refund(order, amount):
            if order == "slow":
                is_running.set()
                await asyncio.Future()
            return amount

        assert await refund("a", 5) == 5
        task = asyncio.create_task(refund("slow", 5))
        await is_running.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(run())
    assert world.kinds() == ["admitted", "started", "completed", "admitted", "started", "failed"]


def test_a_call_cancelled_during_admission_spends_nothing(world, ran):
    @world.guard.tool
    async def refund(order, amount):
        ran.append(amount)

    async def run():
        one_thread = ThreadPoolExecutor(1)
        asyncio.get_running_loop().set_default_executor(one_thread)
        task = asyncio.create_task(refund("a", 300))
        await asyncio.sleep(0)
        one_thread.submit(int).result()  # The admission is done, and the task has yet to hear.
        assert world.budget() == (300, 0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(run())
    assert (ran, world.budget()) == ([], (0, 0))


def test_another_domains_call_runs_only_with_a_full_sandbox(world, ran):
    boss = Node.create(world.folder / "boss", "did:csb:away:origin:boss")
    guest = Node.create(world.folder / "guest", "did:csb:away:agent:guest")
    guest.pin(boss.document())
    guest.import_signed(boss.endorse(guest.document()))
    world.csb(
        "shop", "domain", "pin", "did:csb:away", "-", input=world.csb("guest", "domain", "export")
    )
    rule = {"source_scope": "tools/look", "target_scope": "tools/look", "translation": "exact"}
    table = {"id": "away", "source_domain": "did:csb:away", "target_domain": "did:csb:acme"}
    table |= {"rules": [{**rule, "effect": "allow", "auto_map": True}], "default_effect": "deny"}
    world.csb("shop", "import", "-", input=json.dumps({"scope_mapping": table}))
    declare = ["domain", "declare", "did:csb:away", "--table", "away", "--for", "1d"]
    world.shop.import_signed(world.csb("owner", *declare))
    chain = boss.grant(guest.did, ["tools/look"], at=["did:csb:acme"])
    look = Guard(world.shop, guest, chain).tool(name="look")(lambda page: ran.append(page))

    with pytest.raises(RefusedError) as raised:
        look(1)
    assert (raised.value.code, ran) == ("sandbox_restriction", [])
    world.csb("shop", "domain", "promote", "did:csb:away", "full")
    look(2)
    assert ran == [2]
