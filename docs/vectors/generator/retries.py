"""What an executor must remember: nonces, instructions and uses."""

from case import Suite, admitted, duplicate, refused, request
from signing import EXECUTOR, RUOLAN, YILAN, Json, digest

NONCE = "one-nonce-for-all"


def suite() -> Suite:
    s = Suite("Replays, retries, counted grants, quotas and storage.", [YILAN, RUOLAN])
    for section in (nonces, repeats, uses):
        section(s)
    return s


def nonces(s: Suite) -> None:
    c = s.case("a replay, also after a restart and after the clock steps back")
    message = c.message()
    c.admit(message, admitted())
    c.admit(message, refused("replayed"))
    c.step("restart")
    c.admit(message, refused("replayed"))
    c.clock(7200)
    c.admit(c.message(), admitted())
    c.clock(0)
    c.admit(message, refused("replayed"))

    c = s.case("a nonce is kept for an hour, for its issuer alone")
    c.admit(c.message(nonce=NONCE), admitted())
    c.admit(c.message(RUOLAN, c.grant(), nonce=NONCE), admitted())
    c.clock(3599)
    c.admit(c.message(nonce=NONCE), refused("replayed"))

    c = s.case("neither a forgery nor an altered copy spends the nonce")
    claims = c.claims()
    c.admit(request(RUOLAN.jws(claims, {"kid": YILAN.kid})), refused("bad_signature"))
    c.admit(request(YILAN.jws(claims), parts=[{"text": "other"}]), refused("message_altered"))
    c.admit(request(YILAN.jws(claims)), admitted())


def repeats(s: Suite) -> None:
    c = s.case("a retry has the same jti and a new nonce")
    c.admit(c.message(jti="job"), admitted())
    c.admit(c.message(jti="job"), duplicate("admitted"))
    c.step("restart")
    c.clock(60)
    c.admit(c.message(jti="job"), duplicate("admitted"))

    c = s.case("a jti is spent for as long as its grant lives")
    chain = c.grant()
    c.admit(c.message(RUOLAN, chain, jti="job"), admitted(), label="first")
    c.step("finish", of="first")
    for later in (4500, 5400, 86_000):
        c.clock(later)
        c.admit(c.message(RUOLAN, chain, jti="job"), duplicate("admitted"))

    c = s.case("a brief leap of the clock forgets and expires nothing")
    chain = c.grant()
    c.admit(c.message(RUOLAN, chain, jti="job"), admitted(), label="first")
    c.clock(7200)
    c.clock(1)
    c.admit(c.message(RUOLAN, chain, jti="job"), duplicate("admitted"))
    c.recheck("first", admitted())

    c = s.case("a jti belongs to its issuer")
    c.admit(c.message(jti="job"), admitted())
    c.admit(c.message(RUOLAN, c.grant(), jti="job"), admitted())

    c = s.case("a jti cannot name a second instruction")
    c.admit(c.message(jti="job"), admitted())
    changes: list[Json] = [
        {"scope": ["deploy"]},
        {"level": "request"},
        {"instruction": {"resource": "repo", "action": "update"}},
    ]
    for change in changes:
        c.admit(c.message(jti="job", **change), refused("malformed"))
    token = c.token(jti="job", msg_hash=digest(b'[{"text":"other"}]'))
    c.admit(request(token, parts=[{"text": "other"}]), refused("malformed"))

    c = s.case("a retry may spell a number or a resource another way")
    first = {"resource": "repo", "action": "set", "args": {"n": 1}}
    c.admit(c.message(jti="job", instruction=first), admitted())
    again = {"resource": "repo/", "action": "set", "args": {"n": 1.0}}
    c.admit(c.message(jti="job", instruction=again), duplicate("admitted"))


def uses(s: Suite) -> None:
    c = s.case("a single-use grant admits once, and a retry of that use is a duplicate")
    chain = c.grant(aud=EXECUTOR, max_uses=1)
    c.admit(c.message(RUOLAN, chain, jti="job"), admitted())
    c.admit(c.message(RUOLAN, chain, jti="job"), duplicate("admitted"))
    c.step("restart")
    c.admit(c.message(RUOLAN, chain), refused("used_up"))

    c = s.case("a refusal spends neither the jti nor a use")
    chain = c.grant(aud=EXECUTOR, max_uses=2.0)
    c.admit(c.message(RUOLAN, chain, jti="job", scope=["deploy"]), refused("scope_violation"))
    c.admit(c.message(RUOLAN, chain, jti="job"), admitted())
    c.admit(c.message(RUOLAN, chain), admitted())
    c.admit(c.message(RUOLAN, chain), refused("used_up"))

    c = s.case("each sender has a quota of live instructions", max_live_instructions=1)
    c.admit(c.message(), admitted())
    c.admit(c.message(), refused("rate_limit"))
    c.admit(c.message(RUOLAN, c.grant()), admitted())

    c = s.case("a verdict that cannot be stored spends nothing")
    message = c.message(RUOLAN, c.grant(aud=EXECUTOR, max_uses=1))
    c.step("storage", writable=False)
    c.admit(message, refused("unavailable"))
    c.step("storage", writable=True)
    c.admit(message, admitted())
