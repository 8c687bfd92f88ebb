"""Runs the cases, in an empty folder: `driver.py JS_FOLDER SDK_0_3_FOLDER [all]`.

With `all`, every case goes from both clients to each agent, over each version that the agent has,
both directly and through nginx. Otherwise every case still reaches each agent over each version,
but the clients and the two ways take turns.
"""

import asyncio
import contextlib
import itertools
import json
import signal
import sys
import traceback
from pathlib import Path

import cases
import world
from clients import JavaScript, Python
from world import HERE, OWNER, PLANNER, STRANGER, Agents, Guard, csb, grant

VERSIONS = {
    "python-1": ["1.0", "0.3"],
    "js-1": ["1.0", "0.3"],
    "python-0.3": ["0.3"],
    "js-0.3": ["0.3"],
}
# These go from both clients in any run.
BASICS = [cases.blocking, cases.streaming, cases.long_task, cases.odd_parts]
OTHERS = [
    cases.canceled_by_caller,
    cases.strangers,
    cases.revocation,
    cases.several_turns,
    cases.approval,
]
# A plain run has no time for these.
EXTRAS = [
    cases.revocation_in_a_later_turn,
    cases.revocation_of_a_question,
    cases.message_for_an_answer,
    cases.approval_while_the_caller_waits,
]
POLICY = '[[rules]]\naction = "edit"\nargs.order = {}\napproval = true\n'

# Only a case that hangs comes near this.
TIME_LIMIT = 90

passed, failed = [], []


async def check(case, subject, *more):
    name = f"{case.__name__}: {subject}"
    try:
        async with asyncio.timeout(TIME_LIMIT):
            await case(subject, *more)
        passed.append(name)
    except Exception as error:
        failed.append(name)
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        lines = [f"  line {it.lineno}: {it.line}" for it in frames if "cases.py" in it.filename]
        print(f"FAILED {name}", *lines, f"  {error!r:.3000}", sep="\n", flush=True)


async def check_all(route, all_cases):
    for case in all_cases:
        await check(case, route)


async def check_restart(guard, routes):
    """Brings every case to the point where it needs the guard killed, and kills it once."""
    all_cases = [cases.revocation_after_restart, cases.approval_after_restart]
    all_cases += [cases.lost_answer] if "1.0" in VERSIONS[guard.name] else []
    restarted, running = asyncio.Event(), []
    for case, route in itertools.product(all_cases, routes):
        ready = asyncio.get_running_loop().create_future()

        async def restart(ready=ready):
            ready.set_result(None)
            await restarted.wait()

        running.append(asyncio.create_task(check(case, route, restart)))
        await asyncio.wait([ready, running[-1]], return_when=asyncio.FIRST_COMPLETED)
    await guard.kill()
    await guard.start()
    restarted.set()
    await asyncio.gather(*running)


async def settled(name):
    """Every job ends, so every stop is confirmed, and the ledger holds."""
    while True:
        # The command fails while a stop is unconfirmed.
        with contextlib.suppress(AssertionError):
            if not json.loads(await csb(name, "--json", "jobs"))["jobs"]:
                break
        await asyncio.sleep(0.5)
    await csb(name, "audit", "verify")


async def check_guard(guard, routes, basic_routes, is_all):
    await asyncio.gather(
        *(check_all(route, BASICS + OTHERS + (EXTRAS if is_all else [])) for route in routes),
        *(check_all(route, BASICS) for route in basic_routes),
    )
    await check_restart(guard, routes)
    await check(settled, guard.name)


async def main(js, old_sdk, is_all):
    agents = Agents()
    await agents.start("agent-1", sys.executable, HERE / "agent_1.py")
    await agents.start("agent-0.3", sys.executable, HERE / "agent_0_3.py", PYTHONPATH=old_sdk)
    await agents.start("agents-js", "node", f"{js}/agents.js")
    clients = [Python(), JavaScript(await world.spawn("driver-js", "node", f"{js}/driver.js"))]

    homes = {"owner": OWNER, "planner": PLANNER, "stranger": STRANGER}
    await asyncio.gather(
        world.make_certificates(), *itertools.starmap(world.make_home, homes.items())
    )
    await csb("owner", "pin", "planner.json")
    Path("policy.toml").write_text(POLICY)
    holders = {
        "planner": await grant(PLANNER),
        "stranger": await grant(STRANGER),
        "supervised": await grant(PLANNER, "--policy", "policy.toml"),
    }

    async with asyncio.timeout(TIME_LIMIT):
        urls = {name: (await agents.until("listening", name))["url"] for name in VERSIONS}
        tls_port = world.reserve_port()
        tls_url = f"https://127.0.0.1:{tls_port}/"
        *guards, trusting, doubting = everyone = await asyncio.gather(
            *(Guard(name, url).make() for name, url in urls.items()),
            Guard("https", tls_url, "--upstream-ca", "ca.pem").make(
                "[quotas]\nmessage_bytes = 8_000_000\n"
            ),
            Guard("no-authority", tls_url).make(),
        )
        await world.start_nginx(everyone, tls_port, urls["python-1"])

    def route(client, a2a, is_behind_nginx, guard):
        return cases.Route(client, a2a, is_behind_nginx, guard, agents, holders)

    python, node = clients
    turns = itertools.cycle([(python, False), (node, True), (node, False), (python, True)])
    work = []
    for guard in guards:
        routes, basic_routes = [], []
        for a2a in VERSIONS[guard.name]:
            if is_all:
                routes += [route(it, a2a, way, guard) for it in clients for way in (False, True)]
                continue
            client, way = next(turns)
            routes.append(route(client, a2a, way, guard))
            basic_routes.append(route(node if client is python else python, a2a, not way, guard))
        work.append(check_guard(guard, routes, basic_routes, is_all))
    over_tls = [cases.blocking, cases.streaming, cases.revocation]
    over_tls += [cases.photo] if is_all else []
    work.append(check_all(route(python, "1.0", False, trusting), over_tls))
    work.append(check(cases.unknown_authority, route(python, "1.0", False, doubting)))
    await asyncio.gather(*work)

    # One at a time, since a warning does not say which call it is for.
    for client, a2a in itertools.product(clients, VERSIONS["python-1"]):
        await check(cases.unnamed_version, route(client, a2a, False, guards[0]))

    twice = [key[1] for key, all in agents.reports.items() if key[0] == "got" and len(all) > 1]
    assert not twice, f"an agent got these twice: {twice}"
    print(f"{len(passed)} cases passed, {len(failed)} failed")


async def main_then_stop():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    try:
        await main(*sys.argv[1:3], is_all=sys.argv[3:] == ["all"])
    finally:
        await world.stop_all()


asyncio.run(main_then_stop())
sys.exit(1 if failed else 0)
