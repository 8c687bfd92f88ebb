"""Keys that only a grant vouches for, and the cause that a sender signs."""

import hashlib
from collections.abc import Sequence

from approvals import WAITING, Asked, asking
from budgets import OVER, budgeted
from case import DAY, START, Case, Suite, admitted, ask, duplicate, refused, request
from conflicts import LOST, act
from domains import UNTRUSTED, foreign, trust_away
from renewals import BROKEN, MALFORMED, REVOKED, again, renew, revoke_key
from signing import (
    A1,
    AWAY,
    AXUAN,
    HOME,
    MINGDE,
    OWNER,
    RUOLAN,
    STRANGER,
    YILAN,
    Json,
    Principal,
    b64,
    claims_of,
)
from suspensions import suspension


def worker(seed_byte: int, domain: str = HOME) -> Principal:
    name = hashlib.sha256(Principal("", seed_byte).public).hexdigest()[:32]
    return Principal(f"{domain}:agent:worker-key-{name}", seed_byte)


WORKER, OTHER = worker(0x40), worker(0x41)


def suite() -> Suite:
    s = Suite(
        "Workers, whose key is bound by their grant, and the causes of instructions.",
        [YILAN, RUOLAN, AXUAN, A1, OWNER, MINGDE],
    )
    for section in (binding, signatures, limits, standing, causes):
        section(s)
    return s


def jwk(holder: Principal) -> Json:
    return {"kty": "OKP", "crv": "Ed25519", "x": b64(holder.public)}


def spawn(
    c: Case, holder: Principal = WORKER, under: Sequence[str] = (), **claims: object
) -> list[str]:
    under = under or c.grant(can_delegate=True)
    return c.grant(RUOLAN, holder, under, **({"cnf": {"jwk": jwk(holder)}} | claims))


def anonymous(code: str) -> Json:
    return refused(code) | {"instruction_id": None}


def binding(s: Suite) -> None:
    c = s.case("a worker needs no document")
    c.admit(c.message(WORKER, spawn(c)), admitted(chain=[YILAN.did, RUOLAN.did, WORKER.did]))

    c = s.case("an Origin's worker")
    chain = c.grant(YILAN, WORKER, cnf={"jwk": jwk(WORKER)})
    c.admit(c.message(WORKER, chain), admitted(chain=[YILAN.did, WORKER.did]))

    c = s.case("a worker under a renewer's grant")
    chain = spawn(c, under=renew(c, c.grant(can_delegate=True)[0]))
    c.admit(c.message(WORKER, chain), admitted())

    c = s.case("cnf has a public Ed25519 jwk and nothing else")
    key = jwk(WORKER)
    odd: list[object] = [{}, "key", [key], {"kid": WORKER.kid}, {"jwk": key, "kid": WORKER.kid}]
    odd += [{"jwk": key | change} for change in [{"crv": "X25519"}, {"kty": "EC"}, {"x": "AA"}]]
    for cnf in odd:
        c.admit(c.message(AXUAN, spawn(c, AXUAN, cnf=cnf)), MALFORMED)
        c.admit(c.message(WORKER, spawn(c, cnf=cnf)), {"status": "refused", "level": "inform"})

    start, digits = WORKER.did[:-32], WORKER.did[-32:]
    for name, did in [
        ("a known agent", AXUAN.did),
        ("an Origin", YILAN.did),
        ("an unknown agent", STRANGER.did),
        ("another worker", OTHER.did),
        ("a worker of another domain", worker(0x40, AWAY).did),
        ("an Origin with its name", WORKER.did.replace(":agent:", ":origin:")),
        ("its name in capitals", start + digits.upper()),
        ("a shorter name", WORKER.did[:-1]),
    ]:
        c = s.case(f"a grant cannot bind a key to {name}")
        poser = Principal(did, WORKER.seed_byte)
        c.admit(c.message(poser, spawn(c, poser)), MALFORMED)

    c = s.case("a partner's worker is of the partner's domain")
    away = worker(0x42, AWAY)
    root = c.grant(OWNER, MINGDE, can_delegate=True)
    chain = c.grant(MINGDE, away, root, cnf={"jwk": jwk(away)})
    c.admit(c.message(away, chain), UNTRUSTED)
    trust_away(c)
    c.admit(c.message(away, chain), foreign("request"))
    c.admit(c.message(WORKER, c.grant(MINGDE, WORKER, root, cnf={"jwk": jwk(WORKER)})), MALFORMED)


def signatures(s: Suite) -> None:
    c = s.case("the bound key signs, whatever the kid")
    chain = spawn(c)
    for kid in ("anything", RUOLAN.kid):
        c.admit(request(WORKER.jws(c.claims(WORKER, chain), {"kid": kid}), chain), admitted())
    for signer in (OTHER, RUOLAN):
        forged = signer.jws(c.claims(WORKER, chain))
        c.admit(request(forged, chain), anonymous("bad_signature"))

    c = s.case("a worker's key counts only with the grant that binds it")
    chain = spawn(c)
    c.admit(c.message(WORKER, chain), admitted())
    c.admit(c.message(WORKER), anonymous("unknown_key"))
    c.admit(c.message(WORKER, c.grant(YILAN, WORKER)), anonymous("unknown_key"))
    c.admit(c.message(OTHER, chain), anonymous("unknown_key"))
    c.admit(c.message(AXUAN, chain), refused("wrong_holder"))

    c = s.case("a worker's grants are checked before its invocation")
    root, child = spawn(c)
    forged = WORKER.jws(claims_of(child), {"kid": RUOLAN.kid})
    c.admit(c.message(WORKER, [root, forged]), anonymous("bad_signature"))
    unknown = c.grant(STRANGER, WORKER, [root], cnf={"jwk": jwk(WORKER)})
    c.admit(request(OTHER.jws(c.claims(WORKER, unknown)), unknown), anonymous("unknown_key"))
    unlinked = [*c.grant(can_delegate=True), child]
    c.admit(request(OTHER.jws(c.claims(WORKER, unlinked)), unlinked), anonymous("broken_chain"))

    c = s.case("a worker's grant follows from its parent")
    c.admit(c.message(WORKER, spawn(c, under=c.grant())), anonymous("broken_chain"))
    c.admit(c.message(WORKER, spawn(c, scope=["*"])), anonymous("broken_chain"))
    c.admit(c.message(WORKER, spawn(c, exp=START + DAY + 1)), anonymous("broken_chain"))

    c = s.case("an agent cannot be the root of a worker's chain")
    chain = c.grant(RUOLAN, WORKER, cnf={"jwk": jwk(WORKER)})
    c.admit(c.message(WORKER, chain), refused("untrusted_root"))


def limits(s: Suite) -> None:
    c = s.case("a worker cannot pass its grant on")
    chain = spawn(c, can_delegate=True)
    c.admit(c.message(WORKER, chain), admitted())
    # The page gives no code: the worker has no known key, and the link is also broken.
    stopped = {"status": "refused", "level": "inform"}
    c.admit(c.message(AXUAN, c.grant(WORKER, AXUAN, chain)), stopped)
    c.admit(c.message(OTHER, c.grant(WORKER, OTHER, chain, cnf={"jwk": jwk(OTHER)})), stopped)

    c = s.case("a worker cannot pass its grant on, even once its key is pinned")
    c.step("pin", document=WORKER.document())
    c.admit(c.message(AXUAN, c.grant(WORKER, AXUAN, spawn(c, can_delegate=True))), BROKEN)

    c = s.case("a worker signs no statement")
    chain = spawn(c)
    c.admit(c.message(WORKER, chain), admitted())
    c.take(c.revocation(WORKER, chain[1]), "unknown_key")
    revoke_key(c, WORKER, WORKER, "unknown_key")
    c.admit(c.message(WORKER, chain), admitted())

    c = s.case("a worker approves nothing")
    c.admit(c.message(WORKER, spawn(c)), admitted())
    asked = Asked(c, c.grant(constraints=asking(WORKER, A1)))
    asked.answer(WORKER, "unknown_key")
    asked.stands(WAITING)

    c = s.case("a worker stays within its grant")
    chain = spawn(c, under=c.grant(can_delegate=True, scope=["*"]), level="request")
    c.admit(c.message(WORKER, chain), refused("level_exceeded"))
    c.admit(c.message(WORKER, chain, level="request", scope=["ops"]), refused("scope_violation"))

    c = s.case("a worker ends with its parent, though that is renewed")
    root, child = spawn(c)
    c.clock(DAY)
    c.admit(c.message(WORKER, [root, child]), refused("expired"))
    c.admit(c.message(WORKER, [*again(c, YILAN, root), child]), BROKEN)

    for name, revoker, index in [("its grant", RUOLAN, 1), ("its parent's grant", YILAN, 0)]:
        c = s.case(f"a worker ends when {name} is revoked")
        chain = spawn(c)
        c.admit(c.message(WORKER, chain), admitted(), "running")
        c.take(c.revocation(revoker, chain[index]))
        c.recheck("running", REVOKED)
        c.admit(c.message(WORKER, chain), REVOKED)

    c = s.case("a worker ends with its issuer's key")
    revoke_key(c, YILAN, RUOLAN)
    c.admit(c.message(WORKER, spawn(c)), anonymous("key_revoked"))

    for name, stopped_one in [("it", WORKER), ("its issuer", RUOLAN)]:
        c = s.case(f"a worker stops when {name} is suspended")
        c.take(suspension(c, sub=stopped_one.did))
        c.admit(c.message(WORKER, spawn(c)), REVOKED)


def standing(s: Suite) -> None:
    c = s.case("a worker's nonces are its issuer's")
    nonce = "one-nonce-for-all"
    c.admit(c.message(WORKER, spawn(c), nonce=nonce), admitted())
    c.step("restart")
    c.admit(c.message(OTHER, spawn(c, OTHER), nonce=nonce), refused("replayed"))
    c.admit(c.message(RUOLAN, c.grant(), nonce=nonce), refused("replayed"))
    c.admit(c.message(nonce=nonce), admitted())

    c = s.case("a worker's quota is its issuer's", max_live_instructions=1)
    c.admit(c.message(WORKER, spawn(c)), admitted())
    c.admit(c.message(OTHER, spawn(c, OTHER)), refused("rate_limit"))
    c.admit(c.message(RUOLAN, c.grant()), refused("rate_limit"))
    c.admit(c.message(AXUAN, c.grant(YILAN, AXUAN)), admitted())

    c = s.case("a worker's jti is its own")
    chain = spawn(c)
    c.admit(c.message(WORKER, chain, jti="job"), admitted(instruction_id=named(WORKER, "job")))
    c.admit(c.message(WORKER, chain, jti="job"), duplicate("admitted"))
    c.admit(c.message(OTHER, spawn(c, OTHER), jti="job"), admitted())

    c = s.case("workers spend their parent's budget")
    root = c.grant(can_delegate=True, constraints=budgeted(10))
    for holder, amount, expect in [
        (WORKER, 7, admitted()),
        (OTHER, 4, OVER),
        (OTHER, 3, admitted()),
    ]:
        chain = spawn(c, holder, root)
        c.admit(c.message(holder, chain, instruction=ask("pay", amount=amount)), expect)

    c = s.case("in a conflict two workers of an agent are one sender, whose later word holds")
    root = c.grant(can_delegate=True)
    first = c.message(WORKER, spawn(c, WORKER, root), instruction=act("continue"))
    c.admit(first, admitted(), "first")
    c.admit(c.message(OTHER, spawn(c, OTHER, root), instruction=act("stop")), admitted())
    c.recheck("first", LOST)

    c = s.case("in a conflict an Origin's worker is no Origin")
    c.admit(c.message(instruction=act("continue")), admitted())
    c.clock(60)
    chain = c.grant(YILAN, WORKER, cnf={"jwk": jwk(WORKER)})
    c.admit(c.message(WORKER, chain, instruction=act("stop")), LOST)


def named(sender: Principal, jti: str) -> str:
    return "ins_" + hashlib.sha256(f"{sender.did}\0{jti}".encode()).hexdigest()[:32]


def causes(s: Suite) -> None:
    cause, other = named(YILAN, "cause"), named(YILAN, "other")

    c = s.case("the verdict repeats caused_by, which no check reads")
    c.admit(c.message(RUOLAN, c.grant(), caused_by=cause), admitted(caused_by=cause), "caused")
    c.admit(c.message(WORKER, spawn(c), caused_by=other), admitted(caused_by=other))
    c.step("restart")
    c.recheck("caused", admitted(caused_by=cause))

    c = s.case("a cause gives no authority, and a refusal repeats it")
    c.admit(c.message(jti="cause"), admitted(instruction_id=cause))
    c.admit(c.message(RUOLAN, caused_by=cause), refused("untrusted_root") | {"caused_by": cause})

    c = s.case("an instruction outlasts its cause")
    chain = c.grant(YILAN, AXUAN)
    c.admit(c.message(AXUAN, chain, jti="cause"), admitted())
    c.admit(c.message(RUOLAN, c.grant(), caused_by=named(AXUAN, "cause")), admitted(), "caused")
    c.take(c.revocation(YILAN, chain[0]))
    c.recheck("caused", admitted())

    c = s.case("a retry may have another cause, or none")
    c.admit(c.message(jti="job", caused_by=cause), admitted())
    c.admit(c.message(jti="job", caused_by=other), duplicate("admitted"))
    c.admit(c.message(jti="job"), duplicate("admitted"))

    c = s.case("caused_by is an instruction's id")
    odd: list[object] = ["", "job", cause[4:], cause[:-1], cause + "0", 1, [cause]]
    for value in odd:
        c.admit(c.message(caused_by=value), MALFORMED)
