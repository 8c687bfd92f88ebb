"""Carriers, the message hash, limits, and v0.8's unsigned header."""

import json

from case import EXTENSION, PARTS, START, Suite, admitted, refused, request, respelt, rpc
from signing import RUOLAN, YILAN, Json, compact, digest

TEXT = PARTS[0]["text"]


def suite() -> Suite:
    s = Suite("Carriers, the message hash, limits and legacy mode.", [YILAN, RUOLAN])
    for section in (carriers, hashes, alterations, limits, legacy):
        section(s)
    return s


def carriers(s: Suite) -> None:
    v1: Json = {"messageId": "m1", "role": "ROLE_USER", "parts": PARTS}
    v03: Json = {"kind": "message", "messageId": "m1", "role": "user"}
    v03["parts"] = [{"kind": "text", "text": TEXT}]
    csb: Json = {"role": "agent", "parts": [{"type": "text", "text": TEXT}]}

    def forms(authority: Json) -> dict[str, Json]:
        metadata = {"extensions": [EXTENSION], "metadata": {EXTENSION: authority}}
        beside, task = {"authority": authority}, {"id": "t1"}
        methods = [("SendMessage", v1), ("SendStreamingMessage", v1)]
        methods += [("message/send", v03), ("message/stream", v03)]
        return {method: rpc(method, {"message": body | metadata}) for method, body in methods} | {
            "SendMessage with params.authority": rpc("SendMessage", {"message": v1} | beside),
            "tasks/send": rpc("tasks/send", task | {"message": csb} | beside),
            "tasks/send with message.authority": rpc(
                "tasks/send", task | {"message": csb | beside}
            ),
            "the bare form": {"message": csb} | beside,
            "the bare form, whose message is only text": {"message": {"text": TEXT}} | beside,
        }

    for name in forms({}):
        c = s.case(name)
        c.admit(forms({"token": c.token()})[name], admitted())

    c = s.case("two authority objects, even equal ones")
    authority = {"token": c.token()}
    message = forms(authority)["SendMessage"]
    message["params"]["authority"] = authority
    c.admit(message, refused("malformed"))

    s.case("no authority").admit(rpc("SendMessage", {"message": v1}), refused("unsigned"))
    s.case("not JSON").admit("deploy, please", refused("malformed"))

    c = s.case("a member that appears twice")
    c.admit(respelt(c.message(), '{"text":', '{"text":"other","text":'), refused("malformed"))

    c = s.case("plain fields that agree, with times as whole floats")
    plain = {"scope": ["docs"], "level": "execute", "issued_at": START * 1000.0}
    c.admit(request(c.token(), (), PARTS, **plain), admitted())

    c = s.case("a plain delegated_by is not believed")
    c.admit(request(c.token(), delegated_by="someone else"), admitted(grantor=YILAN.did))


def hashes(s: Suite) -> None:
    """Both the parts as sent and their canonical form are written out, with no library between."""
    rows = [
        (
            "Chinese and emoji are hashed as UTF-8, however they were escaped",
            json.dumps(PARTS),
            '[{"text":"请更新协议 🌸"}]',
        ),
        (
            "names sort by UTF-16 code unit, so an emoji comes before U+FF21",
            '[{"data":{"Ａ":1,"🌸":2,"若":3,"a":4,"B":5,"10":6,"9":7}}]',
            '[{"data":{"10":6,"9":7,"B":5,"a":4,"若":3,"🌸":2,"Ａ":1}}]',
        ),
        (
            "whole floats and exponents are written as ECMAScript writes them",
            '[{"data":{"n":[1.0,-0.0,1e3,1.50,1e21,1e-7,0.000001,333333333.33333329]}}]',
            '[{"data":{"n":[1,0,1000,1.5,1e+21,1e-7,0.000001,333333333.3333333]}}]',
        ),
        (
            "only quotes, backslashes and control characters are escaped",
            r'[{"text":"\"\\\/\u000A\u001F\u007f\u2028\u003c"}]',
            '[{"text":"\\"\\\\/\\n\\u001f\x7f\u2028<"}]',
        ),
        ("text is not normalised", r'[{"text":"e\u0301"}]', '[{"text":"e\u0301"}]'),
        (
            "null and empty values inside data are kept",
            '[{"data":{"a":null,"b":{},"c":""}}]',
            '[{"data":{"a":null,"b":{},"c":""}}]',
        ),
        (
            "an empty filename, mediaType or metadata is dropped",
            '[{"text":"a","filename":"","mediaType":"","metadata":{}}]',
            '[{"text":"a"}]',
        ),
        (
            "a part's metadata is hashed",
            '[{"text":"a","metadata":{"n":1.0}}]',
            '[{"metadata":{"n":1},"text":"a"}]',
        ),
        (
            "A2A 0.3 file parts are hashed in the spelling of 1.0",
            (
                '[{"kind":"file","file":{"bytes":"aGk=","name":"a.txt","mimeType":"text/plain"}},'
                '{"kind":"file","file":{"uri":"https://example.org/b"}}]'
            ),
            (
                '[{"filename":"a.txt","mediaType":"text/plain","raw":"aGk="},'
                '{"url":"https://example.org/b"}]'
            ),
        ),
        (
            "integers of 2^53",
            '[{"data":{"n":[9007199254740992,-9007199254740992]}}]',
            '[{"data":{"n":[9007199254740992,-9007199254740992]}}]',
        ),
    ]
    for name, sent, canonical in rows:
        c = s.case(name)
        message = c.message(msg_hash=digest(canonical.encode()))
        message["method"] = "message/send" if '"kind"' in sent else "SendMessage"
        c.admit(respelt(message, compact(PARTS), sent), admitted(), hashed=canonical)

    c = s.case("an integer past 2^53, which a double would round to the signed one")
    message = c.message(msg_hash=digest(b'[{"data":{"n":9007199254740992}}]'))
    sent = '[{"data":{"n":9007199254740993}}]'
    c.admit(respelt(message, compact(PARTS), sent), refused("malformed"))

    c = s.case("a part with two contents")
    c.admit(request(c.token(), parts=[{"text": TEXT, "data": {"a": 1}}]), refused("malformed"))


def alterations(s: Suite) -> None:
    rows: list[tuple[str, Json]] = [
        ("other text", {"parts": [{"text": "请删除协议 🌸"}]}),
        ("an added part", {"parts": [*PARTS, {"text": "and more"}]}),
        ("a plain scope that disagrees", {"scope": ["deploy"]}),
        ("a plain level that disagrees", {"level": "request"}),
    ]
    for name, change in rows:
        c = s.case(name)
        c.admit(request(c.token(), **change), refused("message_altered"))

    for claim, member in [("task_id", "taskId"), ("context_id", "contextId")]:
        c = s.case(f"a signed {claim} must be the message's")
        altered = refused("message_altered")
        for sent, expect in [({member: "x"}, admitted()), ({member: "y"}, altered), ({}, altered)]:
            message = request(YILAN.jws(c.claims() | {claim: "x"}))
            message["params"]["message"] |= sent
            c.admit(message, expect)


def limits(s: Suite) -> None:
    c = s.case("a request of 4 MiB, and one byte more")
    for size, expect in [(4 << 20, admitted()), ((4 << 20) + 1, refused("too_large"))]:
        text = compact(c.message())
        c.admit(text + " " * (size - len(text.encode())), expect)

    c = s.case("64 levels of nesting, counting the outer object, and 65")
    for arrays, expect in [(63, admitted()), (64, refused("too_large"))]:
        c.admit(compact(c.message())[:-1] + ',"x":' + "[" * arrays + "]" * arrays + "}", expect)


def legacy(s: Suite) -> None:
    peer = "若兰 🌸"
    entry = {"id": "del_1", "grantor": "一澜", "grantee": peer, "scope": ["docs"]}

    def v08(**changes: object) -> Json:
        header = {"delegated_by": "一澜", "scope": ["docs"], "level": "execute"}
        more = {"delegation_id": "del_1", "issued_at": START * 1000, **changes}
        return {"message": {"text": TEXT}, "authority": header | more}

    c = s.case("a v0.8 header needs a local entry, legacy mode and the host's word")
    c.take({"trusts": [entry | {"level": "execute"}]})
    c.admit(v08(), refused("unsigned"), vouched=peer)
    c.step("legacy", peer=peer)
    c.admit(v08(), refused("unsigned"))
    c.admit(v08(), admitted(), vouched=peer)
    c.admit(v08(scope=["docs", "deploy"]), refused("scope_violation"), vouched=peer)
    c.admit(v08(expires_at=START * 1000), refused("expired"), vouched=peer)

    c = s.case("legacy mode stops at execute")
    c.take({"trusts": [entry | {"level": "override", "scope": ["*"]}]})
    c.step("legacy", peer=peer)
    c.admit(v08(level="override"), refused("level_exceeded"), vouched=peer)

    c = s.case("a bad token never falls back to legacy mode")
    c.take({"trusts": [entry | {"level": "execute"}]})
    c.step("legacy", peer=peer)
    token = RUOLAN.jws(c.claims(), {"kid": YILAN.kid})
    c.admit(v08(token=token), refused("bad_signature"), vouched=peer)
