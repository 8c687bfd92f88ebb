"""The MCP carrier: what is signed, what rules see, and the scope that a call needs."""

import rfc8785

from case import (
    ALLOWED,
    VIOLATION,
    Case,
    Suite,
    admitted,
    awaiting,
    duplicate,
    refused,
    request,
    rpc,
)
from domains import foreign, rule, trust_away
from signing import MINGDE, OWNER, RUOLAN, YILAN, Json, Principal, digest

MALFORMED = refused("malformed")
WRITE: Json = {
    "name": "write",
    "arguments": {"path": "/srv/a.txt", "content": "请 🌸", "mode": 1.0},
}
RULE: Json = {"action": "write", "args": {"path": {"path": "/srv"}, "content": {}, "mode": {}}}


def suite() -> Suite:
    s = Suite("MCP calls.", [YILAN, RUOLAN, OWNER, MINGDE])
    for section in (binding, scopes, rules):
        section(s)
    return s


def call(
    c: Case,
    chain: list[str],
    params: Json = WRITE,
    method: str = "tools/call",
    sender: Principal = RUOLAN,
    **claims: object,
) -> Json:
    signed = digest(rfc8785.dumps([{"data": {"method": method, "params": params}}]))
    own: Json = {
        "csb_use": "mcp_invocation",
        "msg_hash": signed,
        "scope": ["tools/write"],
        **claims,
    }
    meta = {"csb/authority": {"grants": chain, "token": c.token(sender, chain, **own)}}
    return rpc(method, {**params, "_meta": {**meta, "progressToken": 7}})


def binding(s: Suite) -> None:
    c = s.case("the hash covers the method and the params, and not _meta")
    chain = c.grant(scope=["*"])
    c.admit(call(c, chain), admitted(scope=["tools/write"]))
    altered = call(c, chain)
    altered["params"]["arguments"] = {"path": "/etc/passwd"}
    c.admit(altered, refused("message_altered"))
    c.admit({**call(c, chain), "method": "prompts/get"}, refused("message_altered"))
    c.admit(rpc("tools/call", WRITE), refused("unsigned"))

    c = s.case("neither carrier takes the other's invocation")
    chain = c.grant(scope=["*"])
    c.admit(call(c, chain, csb_use="invocation"), MALFORMED)
    c.admit(request(c.token(RUOLAN, chain, csb_use="mcp_invocation"), chain), MALFORMED)

    c = s.case("a call says one thing only")
    chain = c.grant(scope=["*"])
    c.admit(call(c, chain, instruction={"resource": "tools/write", "action": "write"}), MALFORMED)
    c.admit(call(c, chain, {**WRITE, "Name": "delete"}), MALFORMED)
    c.admit(call(c, chain, {**WRITE, "arguments": ["/srv"]}), MALFORMED)
    c.admit(call(c, chain, {"name": "../prompts/write"}), MALFORMED)
    c.admit(call(c, chain, {"name": "w" * 257}), refused("too_large"))


def scopes(s: Suite) -> None:
    c = s.case("each method needs its own scope")
    chain = c.grant(scope=["*"])
    for method, params, scope in [
        ("tools/call", {"name": "read"}, "tools/read"),
        ("resources/read", {"uri": "file:///srv/a.txt"}, "resources"),
        ("prompts/get", {"name": "greet"}, "prompts/greet"),
    ]:
        c.admit(call(c, chain, dict(params), method), refused("scope_violation"))
        c.admit(call(c, chain, dict(params), method, scope=[scope]), admitted(scope=[scope]))

    c = s.case("a foreign call's scope is tested after mapping")
    trust_away(c, rule("files", "tools/write"))
    chain = c.grant(OWNER, MINGDE, scope=["*"])
    c.admit(call(c, chain, sender=MINGDE, scope=["files"]), foreign("request", ["tools/write"]))
    other = call(c, chain, {"name": "read"}, sender=MINGDE, scope=["files"])
    c.admit(other, refused("scope_violation"))


def rules(s: Suite) -> None:
    c = s.case("rules see the call's own name and arguments")
    chain = c.grant(scope=["*"], constraints={"rules": [RULE]})
    c.admit(call(c, chain), ALLOWED)
    outside = {**WRITE["arguments"], "path": "/etc/passwd"}
    c.admit(call(c, chain, {**WRITE, "arguments": outside}), VIOLATION)
    c.admit(call(c, chain, {**WRITE, "name": "read"}, scope=["tools/read"]), VIOLATION)

    c = s.case("other params need text")
    more = {**WRITE, "requestState": "s1"}
    c.admit(call(c, c.grant(scope=["*"], constraints={"rules": [RULE]}), more), VIOLATION)
    chain = c.grant(scope=["*"], constraints={"rules": [{**RULE, "text": True}]})
    c.admit(call(c, chain, more), ALLOWED)

    c = s.case("the same call under the same jti waits once")
    chain = c.grant(scope=["*"], constraints={"rules": [{**RULE, "approval": {}}]})
    c.admit(call(c, chain, jti="one"), awaiting("approval"))
    c.admit(call(c, chain, jti="one"), duplicate("pending"))
    other = {**WRITE, "arguments": {**WRITE["arguments"], "content": "other"}}
    c.admit(call(c, chain, other, jti="one"), MALFORMED)
