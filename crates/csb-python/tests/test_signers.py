"""The MCP signer through `csb mcp guard`, and the A2A signer, which `.ci/a2a` also tests."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from a2a.helpers import new_text_message
from google.protobuf.json_format import MessageToDict
from mcp import Client, MCPError, StdioServerParameters
from mcp_types import ElicitResult

from csb_protocol import RefusedError, UsageError, a2a, mcp


def connect(world, chain, *inner, **options):
    server = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
    arguments = ["--home", str(world.folder / "shop"), "mcp", "guard", "--", *server]
    middleware = [mcp.Signer(world.agent, chain, world.shop.did), *inner]
    guard = StdioServerParameters(command="csb", args=arguments)
    return Client(guard, middleware=middleware, **options)


async def refund(client, order, amount):
    result = await client.call_tool("refund", {"order": order, "amount": amount})
    return result.meta[mcp.VERDICT_KEY], result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_calls_are_admitted_refused_and_approved(world, mode):
    async def run():
        async with connect(world, world.chain, mode=mode) as client:
            assert (await refund(client, "a", 400))[1] == "refunds so far: [400]"
            assert (await refund(client, "a", "400"))[0]["code"] == "constraint_violation"
            for _ in range(2):
                assert (await refund(client, "b", 900))[0]["status"] == "pending"
            world.approve()
            assert (await refund(client, "b", 900))[1] == "refunds so far: [400, 900]"
            with pytest.raises(MCPError, match="scope_violation"):
                await client.read_resource("shop://terms")

    asyncio.run(run())
    assert world.budget() == (1300, 0)


def test_an_input_required_retry_is_signed_again_and_charged_once(world):
    tokens = []

    async def note_token(message, call_next):
        if message.method == "tools/call":
            tokens.append(message.meta["csb/authority"]["token"])
        return await call_next(message)

    async def agree(context, question):
        return ElicitResult(action="accept", content={})

    async def run():
        async with connect(world, world.chain, note_token, elicitation_callback=agree) as client:
            return await refund(client, "ask", 400)

    assert asyncio.run(run())[1] == "refunds so far: [400]"
    assert len(set(tokens)) == len(tokens) == 2 and world.budget() == (400, 0)


def test_a_call_whose_answer_is_lost_runs_once(world):
    faults = [ConnectionError()]

    async def lose_an_answer(message, call_next):
        result = await call_next(message)
        if message.method == "tools/call" and faults:
            raise faults.pop()
        return result

    async def run():
        async with connect(world, world.grant(["tools/*", "resources"]), lose_an_answer) as client:
            with pytest.raises(ConnectionError):
                await refund(client, "a", 1)
            assert (await refund(client, "a", 1))[0]["status"] == "duplicate"
            assert (await refund(client, "a", 1))[1] == "refunds so far: [1, 1]"
            assert "Sundays" in (await client.read_resource("shop://terms")).contents[0].text

    asyncio.run(run())


def test_an_a2a_message_is_signed_under_its_own_id(world):
    signer, message = a2a.Signer(world.agent, world.docs, world.shop.did), new_text_message("Fix")

    def admit():
        params = {"message": MessageToDict(asyncio.run(signer.sign(message, ["docs"])))}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        return world.shop.admit(json.dumps(request))

    assert (admit().text, admit().status) == ("Fix", "duplicate")
    with pytest.raises(RefusedError, match="scope_violation"):
        asyncio.run(signer.sign(message, ["billing"]))


def test_no_signer_signs_as_an_origin_with_no_grant(world):
    with pytest.raises(UsageError, match="chain is empty"):
        mcp.Signer(world.owner, "\n", world.shop.did)
    with pytest.raises(UsageError, match="chain is empty"):
        asyncio.run(a2a.Signer(world.owner, "", world.shop.did).sign(new_text_message("x"), ["a"]))
