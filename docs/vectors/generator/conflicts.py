"""Opposed instructions: the rules, the vote and the Origin."""

from case import PENDING, START, Case, Suite, admitted, duplicate, refused
from domains import foreign, rule, trust_away
from signing import A1, A2, A3, AXUAN, MINGDE, OWNER, RUOLAN, SECOND, YILAN, Json, Principal

LOST = refused("conflict_lost")


def suite() -> Suite:
    s = Suite(
        "Instructions that oppose each other, settled by rule, by vote or by an Origin.",
        [YILAN, SECOND, RUOLAN, AXUAN, A1, A2, A3, OWNER, MINGDE],
    )
    for section in (opposition, rules, escalation, votes):
        section(s)
    return s


def act(action: str, resource: str = "deploy", **more: object) -> Json:
    return {"resource": resource, "action": action, **more}


def order(
    c: Case, sender: Principal, instruction: Json, origin: Principal = YILAN, **claims: object
) -> Json:
    chain = c.grant(origin, sender, scope=["*"], level="override")
    return c.message(sender, chain, instruction=instruction, **claims)


def opposition(s: Suite) -> None:
    rows: list[tuple[str, Json, Json, bool]] = [
        ("continue opposes stop", act("continue"), act("stop"), True),
        ("停止 opposes 继续", act("停止"), act("继续"), True),
        ("a trailing slash names the same resource", act("start"), act("stop", "deploy/"), True),
        (
            "set opposes set with other args",
            act("set", args={"n": 1}),
            act("set", args={"n": 2}),
            True,
        ),
        (
            "1 and 1.0 are the same args",
            act("set", args={"n": 1}),
            act("set", args={"n": 1.0}),
            False,
        ),
        ("unrelated actions both stay live", act("continue"), act("read"), False),
        ("so do opposites on two resources", act("continue"), act("stop", "deploy-web"), False),
        ("opposites fold case and language", act("Create"), act("删除"), True),
        ("a stop reaches what lies below it", act("continue", "deploy/web"), act("stop"), True),
        ("a query does not narrow a stop", act("start", "deploy?a"), act("stop", "deploy?b"), True),
        ("two queries name two items", act("delete", "x?id=1"), act("create", "x?id=2"), False),
        ("a create spares what lies below it", act("delete", "x/17"), act("create", "x"), False),
        ("暂停 opposes 继续", act("继续"), act("暂停"), True),
        ("an Origin's narrower stop wins", act("continue"), act("stop", "deploy/web"), True),
    ]
    for name, first, second, is_opposed in rows:
        c = s.case(name)
        c.admit(c.message(instruction=first), admitted(), "first")
        c.admit(c.message(instruction=second), admitted())
        c.recheck("first", LOST if is_opposed else admitted())

    c = s.case("inform displaces nothing")
    c.admit(order(c, RUOLAN, act("continue")), admitted(), "first")
    c.admit(c.message(instruction=act("stop"), level="inform"), admitted("inform"))
    c.recheck("first", admitted())

    c = s.case("a finished instruction opposes nothing")
    c.admit(c.message(instruction=act("continue")), admitted(), "first")
    c.step("finish", of="first")
    c.admit(order(c, RUOLAN, act("stop")), admitted())

    c = s.case("an expired instruction opposes nothing")
    c.admit(c.message(instruction=act("continue"), exp=START + 60), admitted())
    c.admit(order(c, RUOLAN, act("stop"), jti="job"), LOST)
    c.clock(60)
    c.admit(order(c, RUOLAN, act("stop"), jti="job"), admitted())


def rules(s: Suite) -> None:
    c = s.case("a local Origin beats an agent, even at override and irreversible")
    first = order(c, RUOLAN, act("continue", irreversible=True), level="override")
    c.admit(first, admitted("override"), "agent")
    c.admit(c.message(instruction=act("stop"), level="request"), admitted("request"))
    c.recheck("agent", LOST)

    c = s.case("fewer grants come before level and time")
    c.admit(order(c, RUOLAN, act("continue"), level="request"), admitted("request"))
    c.clock(60)
    chain = c.grant(A1, AXUAN, c.grant(YILAN, A1, can_delegate=True))
    c.admit(c.message(AXUAN, chain, instruction=act("stop")), LOST)

    c = s.case("level comes before time")
    c.admit(order(c, RUOLAN, act("continue")), admitted())
    c.clock(60)
    c.admit(order(c, AXUAN, act("stop"), level="request"), LOST)

    c = s.case("after 5 s the newer wins, by the time of arrival")
    c.admit(order(c, RUOLAN, act("continue"), iat=START + 5), admitted(), "older")
    c.clock(6)
    c.admit(order(c, AXUAN, act("stop"), iat=START + 1), admitted())
    c.recheck("older", LOST)

    c = s.case("within 5 s a precise scope beats a wildcard")
    c.admit(order(c, RUOLAN, act("continue"), scope=["docs/a"]), admitted(scope=["docs/a"]))
    c.clock(4)
    c.admit(order(c, AXUAN, act("stop"), scope=["docs/*"]), LOST)

    c = s.case("a newcomer must beat every opposed incumbent")
    c.admit(order(c, RUOLAN, act("continue"), level="request"), admitted("request"), "weak")
    c.admit(c.message(instruction=act("continue")), admitted())
    c.admit(order(c, AXUAN, act("stop")), LOST)
    c.recheck("weak", admitted("request"))

    c = s.case("a foreign newcomer never contests a nearer incumbent")
    trust_away(c, rule())
    c.admit(order(c, RUOLAN, act("continue", irreversible=True)), admitted())
    c.admit(order(c, MINGDE, act("stop"), OWNER), LOST)

    c = s.case("irreversible does not hold off a higher rank")
    trust_away(c, rule(target="docs"))
    first = order(c, MINGDE, act("continue", irreversible=True), OWNER)
    c.admit(first, foreign("request", ["docs"]), "far")
    c.admit(order(c, RUOLAN, act("stop")), admitted())
    c.recheck("far", LOST)


def choose(c: Case, kind: str, by: Principal, side: str, outcome: str = "accepted") -> None:
    c.step(kind, by=by.did, on="newcomer", side=side, outcome=outcome)


def tie(c: Case) -> None:
    c.admit(order(c, RUOLAN, act("continue")), admitted(), "incumbent")
    c.admit(order(c, AXUAN, act("stop"), jti="job"), PENDING, "newcomer")


def escalation(s: Suite) -> None:
    rows: list[tuple[str, Json, Json, Principal]] = [
        ("two Origins' agents", {}, {}, SECOND),
        ("two overrides", {"level": "override"}, {"level": "override"}, YILAN),
        ("unrelated scopes", {}, {"scope": ["ops"]}, YILAN),
        (
            "an irreversible incumbent",
            {"instruction": act("continue", irreversible=True)},
            {},
            YILAN,
        ),
    ]
    for name, first, second, origin in rows:
        c = s.case(f"high severity waits, though the newcomer is newer: {name}")
        claims: Json = {"instruction": act("continue"), **first}
        c.admit(order(c, RUOLAN, **claims), admitted(first.get("level", "execute")))
        c.clock(60)
        c.admit(order(c, AXUAN, act("stop"), origin, **second), PENDING)

    c = s.case("a tie waits past 60 s and a restart, and a late decision counts")
    tie(c)
    c.admit(order(c, AXUAN, act("stop"), jti="job"), duplicate("pending"))
    c.clock(120)
    c.step("restart")
    c.recheck("newcomer", PENDING)
    c.recheck("incumbent", admitted())
    choose(c, "decision", YILAN, "newcomer")
    c.recheck("newcomer", admitted())
    c.recheck("incumbent", LOST)

    c = s.case("only a local Origin decides")
    tie(c)
    for signer in (AXUAN, OWNER):
        choose(c, "decision", signer, "newcomer", "refused")
    choose(c, "decision", YILAN, "incumbent")
    c.recheck("newcomer", LOST)

    c = s.case("a decision cannot admit a winner whose grant was revoked meanwhile")
    c.admit(order(c, RUOLAN, act("continue")), admitted(), "incumbent")
    chain = c.grant(YILAN, AXUAN)
    c.admit(c.message(AXUAN, chain, instruction=act("stop")), PENDING, "newcomer")
    c.take(c.revocation(YILAN, chain[0]))
    choose(c, "decision", YILAN, "newcomer", "either")
    c.recheck("newcomer", refused("revoked"))
    c.recheck("incumbent", admitted())

    c = s.case("the Origin's ruling settles the next tie from the same source")
    tie(c)
    choose(c, "decision", YILAN, "incumbent")
    c.admit(order(c, AXUAN, act("stop")), LOST)

    c = s.case("a later repeat joins the open question, and the decision then holds against any")
    tie(c)
    c.clock(6)
    c.admit(order(c, AXUAN, act("stop")), PENDING, "repeat")
    choose(c, "decision", YILAN, "incumbent")
    c.recheck("repeat", LOST)
    c.clock(60)
    c.step("restart")
    for sender in (AXUAN, A1):
        c.admit(order(c, sender, act("stop")), LOST)
    c.recheck("incumbent", admitted())

    c = s.case("two agents of three on one side settle a tie")
    for sender in (RUOLAN, A1):
        c.admit(order(c, sender, act("continue")), admitted())
    c.admit(order(c, AXUAN, act("stop")), LOST)


def votes(s: Suite) -> None:
    roster = {A1.did: "L3", A2.did: "L1", A3.did: "L1", AXUAN.did: "L3"}

    c = s.case("a vote goes by weight, and the parties have no ballot")
    c.step("roster", voters=roster)
    tie(c)
    choose(c, "ballot", AXUAN, "newcomer", "refused")
    for voter, side in [(A2, "incumbent"), (A3, "incumbent"), (A1, "newcomer")]:
        choose(c, "ballot", voter, side)
    c.clock(30)
    c.recheck("newcomer", admitted())
    c.recheck("incumbent", LOST)

    c = s.case("two ballots are too few, however heavy, and nobody votes twice")
    c.step("roster", voters=roster)
    tie(c)
    for voter, outcome in [(A1, "accepted"), (A2, "accepted"), (A2, "either")]:
        choose(c, "ballot", voter, "newcomer", outcome)
    c.clock(31)
    choose(c, "ballot", A3, "newcomer", "refused")
    c.recheck("newcomer", PENDING)
