"""An Origin gives its place to an heir, who takes its grants over."""

from budgets import budgeted, has_left, pay
from case import DAY, START, Case, Suite, admitted, refused, request
from domains import foreign, trust_away
from keys import announcement, endorsement
from origins import BO, CAPS, CY, FALLEN, NO, PARTNER, PINNED, add, addition, with_peer
from renewals import MALFORMED, RENEWER, REVOKED, again, mandate, renew, revoke_key, send
from signing import (
    AXUAN,
    EXECUTOR,
    HOME,
    MINGDE,
    OWNER,
    RUOLAN,
    SECOND,
    STRANGER,
    YILAN,
    Principal,
    claims_of,
)
from suspensions import suspension

ENDED, UNROOTED = refused("key_expired"), refused(NO)
OVERLAP = 7 * DAY


def suite() -> Suite:
    s = Suite("Handovers, and the grants that an heir inherits.", PINNED)
    for section in (heirs, leaving, place, inheriting, counters):
        section(s)
    return s


def handover(c: Case, origin: Principal = YILAN, heir: Principal = BO) -> str:
    return c.statement(origin, "handover", sub=heir.did, exp=c.now + OVERLAP)


def hand_over(c: Case, origin: Principal = YILAN, heir: Principal = BO) -> None:
    """Adds the heir, and hands over in the middle of two minutes."""
    add(c, origin, heir)
    c.clock(c.now - START + 60)
    c.take(handover(c, origin, heir))
    c.clock(c.now - START + 60)


def inherit(c: Case, grant: str, heir: Principal = BO, **changes: object) -> list[str]:
    claims = {"csb_use": "inherited_grant", "iss": heir.did, "grantor": heir.did}
    claims["first_iss"] = claims_of(grant)["iss"]
    return again(c, heir, grant, **(claims | changes))


def heirs(s: Suite) -> None:
    c = s.case("the heir is an Origin that the signer itself added")
    add(c, YILAN, BO, CY)
    for heir in (CY, YILAN, RUOLAN, OWNER, Principal(f"{HOME}:origin:unknown", 0x23)):
        c.take(handover(c, YILAN, heir), NO)
    c.take(handover(c, BO, YILAN), NO)
    c.take(handover(c, RUOLAN, BO), NO)
    for origin in (YILAN, BO):
        c.admit(c.message(origin), admitted())

    c = with_peer(s, "the heir may be pinned beside the signer, and then revokes its keys")
    chain = c.grant()
    c.clock(60)
    c.take(handover(c, YILAN, SECOND))
    c.admit(c.message(), ENDED)
    send(c, inherit(c, chain[0], SECOND), admitted(grantor=SECOND.did))
    revoke_key(c, SECOND, YILAN)
    send(c, chain, refused("key_revoked"))

    c = s.case("an Origin hands over once")
    add(c, YILAN, CY)
    hand_over(c)
    c.take(handover(c, YILAN, CY), NO)
    send(c, inherit(c, c.grant()[0], CY), UNROOTED)
    c.take(handover(c, BO, CY), NO)


def leaving(s: Suite) -> None:
    c = s.case("from the handover on, the Origin that leaves instructs and grants no more")
    before = c.grant()
    hand_over(c)
    c.step("restart")
    c.admit(c.message(), ENDED)
    send(c, c.grant(), ENDED)
    send(c, before, admitted())
    c.admit(c.message(BO), admitted())

    c = s.case("a mandate counts if it is dated before the handover")
    grant = c.grant()[0]
    given = mandate(c, grant)
    hand_over(c)
    send(c, renew(c, grant, mandate=given), admitted())
    send(c, renew(c, grant), ENDED)

    c = s.case("its grants end at exp, and its endorsements and declarations outlast that")
    chain = c.grant(exp=START + 30 * DAY)
    c.take(endorsement(c, YILAN, STRANGER))
    trust_away(c, expires_at=(START + 30 * DAY) * 1000)
    hand_over(c)
    c.clock(60 + OVERLAP - 1)
    send(c, chain, admitted())
    c.clock(60 + OVERLAP)
    send(c, chain, ENDED)
    c.admit(c.message(STRANGER, c.grant(BO, STRANGER)), admitted())
    c.admit(c.message(MINGDE, c.grant(OWNER, MINGDE)), foreign("request"))

    c = s.case("a rotation gives the Origin that left no longer life")
    hand_over(c)
    c.take(announcement(c, YILAN, YILAN.rotated()), "either")
    c.admit(c.message(YILAN.rotated()), FALLEN)
    c.clock(60 + OVERLAP)
    send(c, c.grant(YILAN.rotated(), iat=START, exp=START + 30 * DAY), FALLEN)

    c = s.case("the Origin that left governs no Origin, and adds none")
    hand_over(c)
    chain = c.grant(BO)
    send(c, chain, admitted())
    revoke_key(c, YILAN, BO, NO)
    c.take(suspension(c, YILAN, BO.did), NO)
    for added in (BO.rotated(), CY):
        c.take(addition(c, YILAN, added), "refused")
        c.admit(c.message(added), refused("unknown_key"))
    send(c, chain, admitted())


def place(s: Suite) -> None:
    c = s.case("the heir is above all that the other was above")
    add(c, YILAN, CY)
    chain = c.grant(CY)
    hand_over(c)
    c.take(c.revocation(BO, chain[0]))
    send(c, chain, REVOKED)
    revoke_key(c, BO, CY)
    c.admit(c.message(CY), refused("key_revoked"))

    c = s.case("the heir revokes the other's grants, and not its keys")
    chain = c.grant()
    hand_over(c)
    revoke_key(c, BO, YILAN, NO)
    send(c, chain, admitted())
    c.take(c.revocation(BO, chain[0]))
    send(c, chain, REVOKED)

    c = s.case("the heir of a pinned Origin is an owner, though it was added with caps")
    add(c, YILAN, BO, caps=CAPS)
    c.take(handover(c))
    c.take(suspension(c, BO))
    send(c, c.grant(BO), REVOKED)

    c = s.case("the heir of an added Origin stays below that one's adder")
    add(c, YILAN, BO, caps=CAPS)
    hand_over(c, BO, CY)
    revoke_key(c, CY, YILAN, NO)
    c.admit(c.message(CY, scope=["ops"]), refused("scope_violation"))
    c.admit(c.message(CY), admitted())
    c.take(suspension(c, YILAN, BO.did))
    c.admit(c.message(CY), REVOKED)

    c = with_peer(s, "suspending the Origin that left spares its heir at the top")
    chain = c.grant()
    hand_over(c)
    c.take(suspension(c, SECOND, YILAN.did))
    send(c, chain, REVOKED)
    c.admit(c.message(BO), admitted())

    c = s.case("an added heir falls if the other revokes its own key within its 90 days")
    hand_over(c)
    revoke_key(c, YILAN, YILAN)
    c.admit(c.message(BO), FALLEN)

    c = with_peer(s, "the heir loses its place with the key that signed the handover")
    new = YILAN.rotated()
    grant = c.grant()[0]
    c.take(announcement(c, YILAN, new))
    c.take(addition(c, new, BO))
    c.clock(60)
    c.take(handover(c))
    chain = inherit(c, grant)
    send(c, chain, admitted())
    revoke_key(c, SECOND, YILAN, keep=new.multibase)
    send(c, chain, UNROOTED)
    c.admit(c.message(BO), admitted())
    c.admit(c.message(new), ENDED)


def inheriting(s: Suite) -> None:
    c = s.case("an inherited grant needs a handover, and outlasts the first issuer's keys")
    grant = c.grant(can_delegate=True)[0]
    add(c, YILAN, BO)
    send(c, inherit(c, grant), UNROOTED)
    c.take(handover(c))
    send(c, inherit(c, grant), admitted(grantor=BO.did, chain=[BO.did, RUOLAN.did]))
    c.clock(OVERLAP)
    chain = c.grant(RUOLAN, AXUAN, inherit(c, grant))
    c.admit(c.message(AXUAN, chain), admitted(chain=[BO.did, RUOLAN.did, AXUAN.did]))

    c = with_peer(s, "only a line of handovers leads from first_iss")
    grant = c.grant()[0]
    hand_over(c)
    send(c, inherit(c, grant, SECOND), UNROOTED)
    send(c, inherit(c, c.grant(SECOND)[0]), UNROOTED)
    send(c, inherit(c, grant, first_iss=OWNER.did), FALLEN)
    hand_over(c, BO, CY)
    send(c, inherit(c, grant, CY), admitted(grantor=CY.did))

    c = s.case("with no live key of first_iss, any owner inherits")
    grant = c.grant(SECOND)[0]
    add(c, YILAN, BO, caps=CAPS)
    send(c, inherit(c, grant), UNROOTED)
    add(c, YILAN, CY)
    send(c, inherit(c, grant, CY), admitted(grantor=CY.did))
    send(c, inherit(c, grant, YILAN), admitted(grantor=YILAN.did))

    c = s.case("an inherited grant has first_iss and no parent")
    root, child = c.grant(RUOLAN, AXUAN, c.grant(can_delegate=True))
    hand_over(c)
    send(c, inherit(c, root, first_iss=None), MALFORMED)
    changed = again(
        c, RUOLAN, child, csb_use="inherited_grant", first_iss=YILAN.did, exp=START + DAY
    )
    c.admit(c.message(AXUAN, [root, *changed]), MALFORMED)

    c = s.case("delegation_iss of an invocation is the heir")
    grant = c.grant()[0]
    hand_over(c)
    chain = inherit(c, grant)
    c.admit(c.message(RUOLAN, chain, delegation_iss=BO.did), admitted())
    c.admit(c.message(RUOLAN, chain, delegation_iss=YILAN.did), refused("broken_chain"))

    c = s.case("a renewer renews an inherited grant under the heir's mandate")
    grant = c.grant()[0]
    old = mandate(c, grant)
    hand_over(c)
    inherited = inherit(c, grant)[0]
    send(c, renew(c, inherited, mandate=mandate(c, inherited, BO)), admitted(grantor=BO.did))
    send(c, renew(c, inherited, RENEWER, mandate=old), FALLEN)

    c = s.case("a partner's handover travels with the message")
    trust_away(c)
    first = c.grant(OWNER, MINGDE)
    c.clock(60)
    chain = inherit(c, first[0], PARTNER)
    carried = [addition(c, OWNER, PARTNER), handover(c, OWNER, PARTNER)]
    c.admit(request(c.token(MINGDE, chain), chain, documents=carried[:1]), UNROOTED)
    c.admit(request(c.token(MINGDE, chain), chain, documents=carried), foreign("request"))
    c.clock(120)
    c.admit(c.message(MINGDE, c.grant(OWNER, MINGDE)), ENDED)


def counters(s: Suite) -> None:
    c = s.case("an inherited grant keeps its budget")
    first = c.grant(constraints=budgeted(10))
    c.use(first)
    pay(c, 7)
    hand_over(c)
    c.use(inherit(c, first[0]))
    has_left(c, 3)

    c = s.case("an inherited grant keeps its uses")
    first = c.grant(aud=EXECUTOR, max_uses=2)
    send(c, first, admitted())
    hand_over(c)
    chain = inherit(c, first[0])
    for expect in (admitted(), refused("used_up")):
        send(c, chain, expect)

    c = s.case("an inherited grant stays revoked")
    grant = c.grant()[0]
    c.take(c.revocation(YILAN, grant))
    hand_over(c)
    c.clock(2 * OVERLAP)
    send(c, inherit(c, grant), REVOKED)

    for name, revoker in [("the heir", BO), ("first_iss", YILAN), ("the holder", RUOLAN)]:
        c = s.case(f"{name} revokes an inherited grant by its first name")
        grant = c.grant()[0]
        hand_over(c)
        chain = inherit(c, grant)
        send(c, chain, admitted(), "running")
        c.take(c.revocation(revoker, grant))
        c.recheck("running", REVOKED)
        send(c, chain, REVOKED)

    c = s.case("an Origin that only claims to inherit a grant neither spends nor ends it")
    first = c.grant(aud=EXECUTOR, max_uses=1)
    add(c, YILAN, BO)
    send(c, inherit(c, first[0]), UNROOTED)
    c.take(c.revocation(BO, first[0]), "either")
    send(c, first, admitted())

    c = s.case("first_iss in a plain grant is an unknown claim")
    grant = c.grant()[0]
    c.take(c.revocation(YILAN, grant))
    hand_over(c)
    send(c, inherit(c, grant, csb_use="grant"), admitted())
