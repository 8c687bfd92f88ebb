"""An Origin adds another, which can do nothing to those above it."""

from itertools import pairwise

from case import DAY, PENDING, START, Case, Suite, admitted, refused, request
from conflicts import choose, tie
from domains import UNTRUSTED, declare, foreign, rule, table, trust_away, trusted
from keys import announcement, endorsement
from renewals import BROKEN, REVOKED, revoke_key, send
from signing import (
    A1,
    AWAY,
    AXUAN,
    HOME,
    MINGDE,
    OWNER,
    RUOLAN,
    SECOND,
    STRANGER,
    YILAN,
    Json,
    Principal,
)
from suspensions import resumption, suspension

BO, CY = Principal(f"{HOME}:origin:bo", 0x20), Principal(f"{HOME}:origin:cy", 0x21)
PARTNER = Principal(f"{AWAY}:origin:added", 0x22)
PINNED = [YILAN, RUOLAN, AXUAN, A1, OWNER, MINGDE]
CAPS: Json = {"maxScope": ["docs"]}
NO = "untrusted_root"
UNKNOWN = refused("unknown_key")
# For a principal that has fallen, of which the page gives no code.
FALLEN: Json = {"status": "refused", "level": "inform"}


def suite() -> Suite:
    s = Suite("Added Origins, and who governs whom.", PINNED)
    for section in (additions, governing, caps, owners, falls):
        section(s)
    return s


def addition(c: Case, adder: Principal, added: Principal, caps: Json | None = None) -> str:
    document = added.document(delegation=caps) if caps else added.document()
    return c.statement(adder, "added_origin", sub=added.did, document=document)


def add(c: Case, *line: Principal, caps: Json | None = None) -> None:
    """Each adds the next. The caps are in the first addition."""
    for adder, added in pairwise(line):
        c.take(addition(c, adder, added, caps if adder == line[0] else None))


def with_peer(s: Suite, name: str) -> Case:
    """A case in which a second Origin is pinned beside the first."""
    c = s.case(name)
    c.step("pin", document=SECOND.document())
    return c


def additions(s: Suite) -> None:
    c = s.case("an added Origin grants and instructs, also after a restart")
    send(c, c.grant(BO), UNKNOWN)
    add(c, YILAN, BO)
    c.step("restart")
    send(c, c.grant(BO), admitted(grantor=BO.did, chain=[BO.did, RUOLAN.did]))
    c.admit(c.message(BO), admitted())

    c = s.case("only an Origin of its domain adds an Origin")
    for signer in (RUOLAN, OWNER):
        c.take(addition(c, signer, BO), NO)
    c.take(addition(c, BO, BO), "refused")
    c.admit(c.message(BO), UNKNOWN)

    c = s.case("an endorsement adds no Origin, and an addition no agent")
    c.take(endorsement(c, YILAN, BO), "refused")
    c.admit(c.message(BO), UNKNOWN)
    c.take(addition(c, YILAN, STRANGER), "refused")
    c.admit(c.message(STRANGER, c.grant(YILAN, STRANGER)), UNKNOWN)

    c = s.case("an addition's document is that of its sub")
    c.take(c.statement(YILAN, "added_origin", sub=BO.did, document=CY.document()), "refused")
    for origin in (BO, CY):
        c.admit(c.message(origin), UNKNOWN)

    c = s.case("additions travel with the message")
    chain = c.grant(CY, STRANGER)
    carried = [addition(c, YILAN, BO), addition(c, BO, CY), endorsement(c, CY, STRANGER)]
    c.admit(request(c.token(STRANGER, chain), chain, documents=carried[1:]), UNKNOWN)
    c.admit(request(c.token(STRANGER, chain), chain, documents=carried), admitted(grantor=CY.did))

    c = s.case("a partner's addition travels with the message, and its caps hold here")
    trust_away(c)
    chain = c.grant(PARTNER, MINGDE)
    c.admit(c.message(MINGDE, chain), UNKNOWN)
    carried = [addition(c, OWNER, PARTNER, CAPS)]
    c.admit(request(c.token(MINGDE, chain), chain, documents=carried), foreign("request"))
    c.admit(c.message(MINGDE, c.grant(PARTNER, MINGDE, scope=["*"])), refused("scope_violation"))
    c.take(c.revocation(OWNER, chain[0]))
    c.admit(c.message(MINGDE, chain), REVOKED)

    c = s.case("a partner cannot carry in an Origin of this domain")
    trust_away(c)
    chain = c.grant(BO, MINGDE)
    carried = [addition(c, OWNER, BO)]
    c.admit(request(c.token(MINGDE, chain), chain, documents=carried), FALLEN)
    c.admit(c.message(BO), UNKNOWN)

    c = s.case("a line may have 31 added Origins, and not 33")
    line = [Principal(f"{HOME}:origin:o{n}", 0x50 + n) for n in range(33)]
    add(c, YILAN, *line[:31])
    c.admit(c.message(line[30]), admitted())
    for adder, added in pairwise(line[30:]):
        c.take(addition(c, adder, added), "either")
    c.admit(c.message(line[32]), FALLEN)


def governing(s: Suite) -> None:
    for name, junior, other in [
        ("its adder", BO, YILAN),
        ("its adder's adder", CY, YILAN),
        ("an added Origin above it", CY, BO),
        ("an Origin that is pinned beside its adder", BO, SECOND),
    ]:
        c = with_peer(s, f"an added Origin can do nothing to {name}")
        add(c, YILAN, BO, CY)
        chain, unseen = c.grant(other), c.grant(other)
        send(c, chain, admitted())
        c.clock(60)
        for grant in (chain, unseen):
            c.take(c.revocation(junior, grant[0]), "wrong_holder")
        revoke_key(c, junior, other, NO)
        c.take(suspension(c, junior, other.did), NO)
        c.take(addition(c, junior, other.rotated()), NO if other == BO else "either")
        c.admit(c.message(other.rotated()), UNKNOWN)
        for grant in (chain, unseen):
            send(c, grant, admitted())

    c = s.case("two Origins with one adder can do nothing to each other")
    add(c, YILAN, BO)
    add(c, YILAN, CY)
    chain = c.grant(CY)
    send(c, chain, admitted())
    c.clock(60)
    c.take(c.revocation(BO, chain[0]), "wrong_holder")
    revoke_key(c, BO, CY, NO)
    c.take(suspension(c, BO, CY.did), NO)
    c.take(addition(c, BO, CY.rotated()), NO)
    send(c, chain, admitted())

    c = s.case("an Origin revokes any grant in the chains of those below it")
    add(c, YILAN, BO, CY)
    root, unseen = c.grant(CY, can_delegate=True), c.grant(BO)
    chain = c.grant(RUOLAN, AXUAN, root)
    c.admit(c.message(AXUAN, chain), admitted(), "running")
    c.take(c.revocation(YILAN, chain[1]))
    c.recheck("running", REVOKED)
    send(c, root, admitted())
    c.take(c.revocation(BO, root[0]))
    send(c, root, REVOKED)
    c.take(c.revocation(YILAN, unseen[0]))
    send(c, unseen, REVOKED)

    c = s.case("an Origin replaces the document of one below it")
    add(c, YILAN, BO)
    c.clock(60)
    add(c, YILAN, BO.rotated())
    c.admit(c.message(BO.rotated()), admitted())
    c.admit(c.message(BO), FALLEN)

    c = s.case("suspending an Origin suspends those below it, who cannot lift that")
    add(c, YILAN, BO, CY)
    stop = suspension(c, YILAN, BO.did)
    c.take(stop)
    c.take(resumption(c, CY, stop, sub=BO.did), NO)
    for origin in (BO, CY):
        send(c, c.grant(origin), REVOKED)
    send(c, c.grant(), admitted())
    c.take(resumption(c, YILAN, stop, sub=BO.did))
    send(c, c.grant(CY), admitted())

    c = with_peer(s, "pinned Origins revoke each other's keys, and not each other's grants")
    chain = c.grant()
    send(c, chain, admitted())
    c.take(c.revocation(SECOND, chain[0]), "wrong_holder")
    send(c, chain, admitted())
    revoke_key(c, SECOND, YILAN)
    send(c, chain, refused("key_revoked"))

    c = with_peer(s, "a pinned Origin suspends one that another added, and revokes its key")
    add(c, YILAN, BO)
    c.take(suspension(c, SECOND, BO.did))
    c.admit(c.message(BO), REVOKED)
    revoke_key(c, SECOND, BO)
    c.admit(c.message(BO), refused("key_revoked"))

    c = with_peer(s, "an addition of a pinned Origin changes nothing")
    c.clock(60)
    c.take(addition(c, YILAN, SECOND.rotated(), {"maxLevel": "inform"}), "either")
    c.admit(c.message(SECOND.rotated()), UNKNOWN)
    chain = c.grant(SECOND)
    send(c, chain, admitted())
    c.take(c.revocation(YILAN, chain[0]), "wrong_holder")
    c.take(suspension(c, SECOND, YILAN.did))
    c.admit(c.message(), REVOKED)

    c = s.case("pinning an added Origin leaves it below its adder")
    add(c, YILAN, BO)
    c.step("pin", document=BO.document())
    revoke_key(c, BO, YILAN, NO)
    c.take(suspension(c, BO, YILAN.did), NO)
    chain = c.grant(BO)
    c.take(c.revocation(YILAN, chain[0]))
    send(c, chain, REVOKED)


def caps(s: Suite) -> None:
    rows: list[tuple[Json, Json, str]] = [
        (CAPS, {"scope": ["ops"]}, "scope_violation"),
        ({"maxLevel": "request"}, {}, "level_exceeded"),
    ]
    for cap, asked, code in rows:
        c = s.case(f"{next(iter(cap))} flows down to added Origins and endorsed agents")
        add(c, YILAN, BO, CY, caps=cap)
        c.take(endorsement(c, CY, STRANGER))
        for origin in (BO, CY):
            c.admit(c.message(origin, level="request"), admitted("request"))
            c.admit(c.message(origin, **asked), refused(code))
            c.admit(c.message(RUOLAN, c.grant(origin, **asked), **asked), refused(code))
        chain = c.grant(YILAN, STRANGER, scope=["*"])
        c.admit(c.message(STRANGER, chain, level="request"), admitted("request"))
        c.admit(c.message(STRANGER, chain, **asked), refused(code))

    c = s.case("canDelegate flows down")
    add(c, YILAN, BO, CY, caps={"canDelegate": False})
    c.admit(c.message(CY), admitted())
    send(c, c.grant(CY), BROKEN)

    c = s.case("an Origin gives no wider caps than its own")
    add(c, YILAN, BO, caps=CAPS)
    add(c, BO, CY, caps={"maxScope": ["*"]})
    c.admit(c.message(CY, scope=["ops"]), refused("scope_violation"))

    c = s.case("an addition replaces the caps of every earlier one, and no replay restores them")
    add(c, YILAN, BO)
    first = addition(c, BO, CY, {"maxScope": ["ops"]})
    c.take(first)
    c.admit(c.message(CY), refused("scope_violation"))
    c.clock(60)
    add(c, YILAN, CY, caps=CAPS)
    c.take(first, "either")
    c.admit(c.message(CY), admitted())
    c.admit(c.message(CY, scope=["ops"]), refused("scope_violation"))

    c = s.case("an Origin cannot lift its own caps")
    add(c, YILAN, BO, caps=CAPS)
    c.clock(60)
    c.take(addition(c, BO, BO), NO)
    c.admit(c.message(BO, scope=["ops"]), refused("scope_violation"))


def owners(s: Suite) -> None:
    rows: list[tuple[str, Principal, Json | None]] = [
        ("an Origin with no caps on its way", CY, None),
        ("an Origin with caps", BO, CAPS),
        ("an Origin with caps above it", CY, CAPS),
    ]
    for name, origin, cap in rows:
        outcome, may = (NO, "may not") if cap else ("accepted", "may")

        c = s.case(f"{name} {may} govern an agent that it did not endorse")
        add(c, YILAN, BO, CY, caps=cap)
        c.clock(60)
        c.take(suspension(c, origin), outcome)
        send(c, c.grant(), admitted() if cap else REVOKED)
        revoke_key(c, origin, AXUAN, outcome)
        message = c.message(AXUAN, c.grant(YILAN, AXUAN))
        c.admit(message, admitted() if cap else refused("key_revoked"))
        c.take(endorsement(c, origin, A1.rotated()), outcome)
        c.admit(c.message(A1.rotated(), c.grant(YILAN, A1)), UNKNOWN if cap else admitted())

        c = s.case(f"{name} {may} declare trust")
        add(c, YILAN, BO, CY, caps=cap)
        table(c, [rule()])
        c.take(origin.declaration([trusted(AWAY)], START * 1000), outcome)
        message = c.message(MINGDE, c.grant(OWNER, MINGDE))
        c.admit(message, UNTRUSTED if cap else foreign("request"))

        c = s.case(f"{name} {may} decide a mapping")
        add(c, YILAN, BO, CY, caps=cap)
        trust_away(c, rule(auto_map=None))
        c.admit(c.message(MINGDE, c.grant(OWNER, MINGDE)), PENDING, "waiting")
        claims = {"source_domain": AWAY, "source_scope": "docs", "target_scope": "local"}
        c.take(c.statement(origin, "mapping_decision", **claims), outcome)
        c.recheck("waiting", PENDING if cap else foreign("request"))

    # A runner signs a decision, so its signer is of the cast.
    for name, cap in [("with caps does not decide", CAPS), ("with no caps decides", None)]:
        c = s.case(f"an added Origin {name} a conflict")
        add(c, YILAN, SECOND, caps=cap)
        tie(c)
        choose(c, "decision", SECOND, "newcomer", NO if cap else "accepted")
        c.recheck("newcomer", PENDING if cap else admitted())

    c = s.case("an Origin with caps governs the agents that it endorses")
    add(c, YILAN, BO, caps=CAPS)
    c.take(endorsement(c, BO, STRANGER))
    chain = c.grant(BO, STRANGER)
    stop = suspension(c, BO, STRANGER.did)
    c.take(stop)
    c.admit(c.message(STRANGER, chain), REVOKED)
    c.take(resumption(c, BO, stop, sub=STRANGER.did))
    c.admit(c.message(STRANGER, chain), admitted())
    revoke_key(c, BO, STRANGER)
    c.admit(c.message(STRANGER, chain), refused("key_revoked"))


def falls(s: Suite) -> None:
    c = with_peer(s, "all that a fallen Origin has endorsed, added or declared falls with it")
    add(c, YILAN, BO, CY)
    c.take(endorsement(c, CY, STRANGER))
    table(c, [rule()])
    declare(c, CY, AWAY)
    away, local = c.grant(OWNER, MINGDE), c.grant(SECOND, STRANGER)
    c.admit(c.message(MINGDE, away), foreign("request"))
    c.admit(c.message(STRANGER, local), admitted())
    revoke_key(c, YILAN, YILAN)
    for origin in (BO, CY):
        c.admit(c.message(origin), FALLEN)
    c.admit(c.message(STRANGER, local), FALLEN)
    c.admit(c.message(MINGDE, away), UNTRUSTED)

    for name, revoker, expect in [
        ("outlasts a key that its owner revokes", YILAN.rotated(), admitted()),
        ("falls with a key that another Origin revokes", SECOND.rotated(), FALLEN),
    ]:
        c = with_peer(s, f"an addition {name} after its 90 days")
        add(c, YILAN, BO)
        c.clock(80 * DAY)
        for origin in (YILAN, SECOND, BO):
            c.take(announcement(c, origin, origin.rotated()))
        c.clock(91 * DAY)
        c.admit(c.message(BO.rotated()), admitted())
        revoke_key(c, revoker, YILAN, keep=YILAN.rotated().multibase)
        c.admit(c.message(BO.rotated()), expect)
