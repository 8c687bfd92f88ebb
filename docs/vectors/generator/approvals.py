"""Who must approve, whose answer counts, and what else an instruction can wait for."""

import hashlib
from collections.abc import Sequence

from budgets import OVER, budgeted, has_left, pay, paying
from case import (
    DAY,
    PARTS,
    START,
    VIOLATION,
    Case,
    Suite,
    admitted,
    ask,
    awaiting,
    duplicate,
    refused,
    request,
)
from conflicts import LOST, choose
from domains import foreign, rule, trust_away
from signing import (
    A1,
    A2,
    A3,
    AWAY,
    AXUAN,
    EXECUTOR,
    MINGDE,
    OWNER,
    RUOLAN,
    SECOND,
    STRANGER,
    YILAN,
    Json,
    Principal,
    claims_of,
    digest,
    present,
)

WAITING = awaiting("approval")
DECLINED = refused("declined")


def suite() -> Suite:
    s = Suite(
        "Approvals, alone and beside a budget, a conflict or a mapping.",
        [YILAN, SECOND, RUOLAN, AXUAN, A1, A2, A3, OWNER, MINGDE],
    )
    for section in (quorums, holders, answers, waiting, conflicts):
        section(s)
    return s


def asking(*approvers: Principal, need: int | None = None, **members: object) -> Json:
    approval = present({"from": [it.did for it in approvers] or None, "need": need})
    return {"rules": [{"action": "*", "approval": approval, **members}]}


class Asked:
    """An instruction that has been sent, and its invocation, which each answer names."""

    def __init__(
        self,
        c: Case,
        chain: Sequence[str],
        sender: Principal = RUOLAN,
        expect: Json = WAITING,
        label: str = "asked",
        **claims: object,
    ) -> None:
        self.case, self.label = c, label
        self.token = c.token(sender, chain, **({"instruction": ask()} | claims))
        c.admit(request(self.token, chain), expect, label)

    def answer(self, by: Principal, outcome: str = "accepted", **changes: object) -> None:
        sent = claims_of(self.token)
        name = hashlib.sha256(f"{sent['iss']}\0{sent['jti']}".encode()).hexdigest()[:32]
        claims: Json = {"aud": EXECUTOR, "instruction_id": f"ins_{name}", "approve": True}
        claims["invocation"] = digest(self.token.encode())
        self.case.take(self.case.statement(by, "approval", **(claims | changes)), outcome)

    def stands(self, expect: Json, **more: object) -> None:
        self.case.recheck(self.label, expect, **more)


def quorums(s: Suite) -> None:
    c = s.case("by default the grant's issuer approves")
    asked = Asked(c, c.grant(constraints=asking()))
    asked.answer(SECOND, "wrong_holder")
    asked.stands(WAITING)
    asked.answer(YILAN)
    asked.stands(admitted(instruction_only=True), parts=[{"data": ask()}])

    c = s.case("two of three, and each approver counts once")
    asked = Asked(c, c.grant(constraints=asking(A1, A2, A3, A1, need=2)))
    asked.answer(YILAN, "wrong_holder")
    asked.answer(A1)
    c.clock(1)
    asked.answer(A1, "either")
    asked.stands(WAITING)
    asked.answer(A3)
    asked.stands(admitted())
    asked.answer(A2, "replayed", approve=False)
    asked.stands(admitted())

    c = s.case("the approval of every grant must be met")
    root = c.grant(can_delegate=True, constraints=asking())
    asked = Asked(c, c.grant(RUOLAN, AXUAN, root, constraints=asking()), AXUAN)
    asked.answer(RUOLAN)
    asked.stands(WAITING)
    asked.answer(YILAN)
    asked.stands(admitted())

    c = s.case("one answer counts for each grant that names its signer")
    root = c.grant(can_delegate=True, constraints=asking(A1))
    asked = Asked(c, c.grant(RUOLAN, AXUAN, root, constraints=asking(A1, A2)), AXUAN)
    asked.answer(A1)
    asked.stands(admitted())

    c = s.case("an instruction that only informs needs its approval too")
    asked = Asked(c, c.grant(constraints=asking()), level="inform")
    asked.answer(YILAN)
    asked.stands(admitted("inform"))


def holders(s: Suite) -> None:
    c = s.case("no holder of the grant or of one below it counts")
    root = c.grant(can_delegate=True, constraints=asking(RUOLAN, AXUAN, A1))
    asked = Asked(c, c.grant(RUOLAN, AXUAN, root), AXUAN)
    for holder in (RUOLAN, AXUAN):
        asked.answer(holder, "wrong_holder")
    asked.stands(WAITING)
    asked.answer(A1)
    asked.stands(admitted())

    c = s.case("a holder above does not count for the grant that it holds")
    root = c.grant(can_delegate=True, constraints=asking(RUOLAN, A1))
    asked = Asked(c, c.grant(RUOLAN, AXUAN, root, constraints=asking()), AXUAN)
    asked.answer(RUOLAN)
    asked.stands(WAITING)

    c = s.case("if too few can count for this chain, it is refused at once")
    root = c.grant(can_delegate=True, constraints=asking(A1, A2, need=2))
    Asked(c, c.grant(RUOLAN, A1, root), A1, VIOLATION)
    Asked(c, root)
    c.step("block", did=A2.did)
    Asked(c, root, expect=VIOLATION)

    c = s.case("a blocked approver does not count, even if it has approved")
    asked = Asked(c, c.grant(constraints=asking(A1, A2, A3, SECOND, need=2)))
    asked.answer(A1)
    for approver in (A1, A2):
        c.step("block", did=approver.did)
    asked.answer(A2, "revoked")
    asked.answer(A3)
    asked.stands(WAITING)
    asked.answer(SECOND)
    asked.stands(admitted())

    c = s.case("an approval falls with the key that signed it")
    asked = Asked(c, c.grant(constraints=asking(A1, A2, A3, need=2)))
    asked.answer(A1)
    c.take(c.statement(YILAN, "key_revocation", sub=A1.did, key=A1.multibase))
    asked.answer(A2)
    asked.stands(WAITING)


def answers(s: Suite) -> None:
    c = s.case("any named approver can decline, and that is final")
    asked = Asked(c, c.grant(constraints=asking(A1, A2, A3, need=2)))
    asked.answer(SECOND, "wrong_holder", approve=False)
    asked.answer(A1)
    asked.answer(A2, approve=False)
    asked.answer(A3, "declined")
    asked.stands(DECLINED)

    c = s.case("a named holder can decline, at any date")
    asked = Asked(c, c.grant(constraints=asking(RUOLAN, A1)))
    asked.answer(RUOLAN, approve=False, iat=START + 60)
    asked.stands(DECLINED)

    c = s.case("a faulty answer changes nothing")
    asked = Asked(c, c.grant(constraints=asking(YILAN, STRANGER)))
    faults: list[tuple[Json, str]] = [
        ({"invocation": digest(b"another")}, "message_altered"),
        ({"invocation": digest(b"another"), "approve": False}, "message_altered"),
        ({"instruction_id": "ins_" + "0" * 32}, "expired"),
        ({"aud": A1.did}, "wrong_audience"),
        ({"iat": START + 6}, "clock_skew"),
        ({"approve": "true"}, "malformed"),
        ({"approve": None}, "malformed"),
        ({"invocation": None}, "malformed"),
    ]
    for changes, code in faults:
        asked.answer(YILAN, code, **changes)
    asked.answer(STRANGER, "unknown_key")
    asked.stands(WAITING)
    asked.answer(YILAN)
    asked.stands(admitted())

    c = s.case("an answer names the invocation that became pending, and not a retry")
    chain = c.grant(constraints=asking())
    asked = Asked(c, chain, jti="job")
    repeat = duplicate("pending") | {"awaits": ["approval"]}
    Asked(c, chain, expect=repeat, label="retry", jti="job").answer(YILAN, "message_altered")
    asked.answer(YILAN)
    Asked(c, chain, expect=duplicate("admitted"), jti="job")

    c = s.case("a reused jti inherits no approval")
    chain = c.grant(constraints=asking())
    first = Asked(c, chain, jti="job")
    first.answer(YILAN)
    c.step("report", of="asked", status="not_acted")
    second = Asked(c, chain, jti="job")
    first.answer(YILAN, "message_altered")
    second.stands(WAITING)


def waiting(s: Suite) -> None:
    c = s.case("answers and content outlast hours and a restart")
    asked = Asked(c, c.grant(constraints=asking(A1, A2, need=2, text=True)), exp=START + DAY)
    asked.answer(A1)
    c.clock(20 * 3600)
    c.step("restart")
    asked.answer(A2)
    asked.stands(admitted(), parts=PARTS)

    c = s.case("an approval cannot admit what has expired")
    asked = Asked(c, c.grant(constraints=asking()))
    c.clock(600)
    asked.answer(YILAN, "expired")
    asked.stands(refused("expired"))

    c = s.case("an approval cannot admit what has been revoked")
    chain = c.grant(constraints=asking(A1))
    asked = Asked(c, chain)
    c.take(c.revocation(YILAN, chain[0]))
    asked.answer(A1, "revoked")
    asked.stands(refused("revoked"))

    c = s.case("a decline frees the amount, the use and the jti")
    chain = c.grant(aud=EXECUTOR, max_uses=1, constraints=budgeted(100, paying(approval={})))
    job: Json = {"jti": "job", "instruction": ask("pay", amount=100)}
    asked = Asked(c, chain, **job)
    c.use(chain)
    pay(c, 0, refused("used_up"))
    asked.answer(YILAN, approve=False)
    Asked(c, chain, **job)

    c = s.case("a hold counts in every window, and is dated when it is admitted")
    chain = c.grant(constraints=budgeted(100, paying(50), paying(approval={}), per=60))
    asked = Asked(c, chain, instruction=ask("pay", amount=60))
    c.use(chain)
    c.clock(300)
    pay(c, 41, OVER)
    asked.answer(YILAN)
    c.clock(359)
    has_left(c, 40)
    c.clock(360)
    pay(c, 50)
    has_left(c, 10)

    c = s.case("a partner's instruction awaits a mapping and an approval at once")
    trust_away(c, rule(auto_map=False))
    chain = c.grant(OWNER, MINGDE, constraints=asking())
    asked = Asked(c, chain, MINGDE, awaiting("mapping", "approval"))
    scopes = {"source_domain": AWAY, "source_scope": "docs", "target_scope": "local"}
    c.take(c.statement(YILAN, "mapping_decision", **scopes))
    asked.stands(WAITING)
    asked.answer(OWNER)
    asked.stands(foreign("request"))


def opposed(c: Case, after: int, expect: Json) -> Asked:
    """One agent continues, and `after` some seconds another asks for approval to stop."""
    c.admit(c.message(RUOLAN, c.grant(), instruction=ask("continue")), admitted(), "incumbent")
    c.clock(after)
    chain = c.grant(YILAN, AXUAN, constraints=asking(A1))
    return Asked(c, chain, AXUAN, expect, "newcomer", instruction=ask("stop"))


def conflicts(s: Suite) -> None:
    both = awaiting("conflict", "approval")

    c = s.case("an approval settles no conflict")
    asked = opposed(c, 0, both)
    asked.answer(A1)
    asked.stands(awaiting("conflict"))
    choose(c, "decision", YILAN, "newcomer")
    asked.stands(admitted())
    c.recheck("incumbent", LOST)

    c = s.case("a decision gives no approval")
    asked = opposed(c, 0, both)
    choose(c, "decision", YILAN, "newcomer")
    asked.stands(WAITING)
    c.recheck("incumbent", LOST)
    asked.answer(A1)
    asked.stands(admitted())

    c = s.case("a lost conflict ends the wait for approval")
    asked = opposed(c, 0, both)
    choose(c, "decision", YILAN, "incumbent")
    asked.answer(A1, "conflict_lost")
    asked.stands(LOST)

    c = s.case("a decline ends the wait on a conflict")
    asked = opposed(c, 0, both)
    asked.answer(A1, approve=False)
    choose(c, "decision", YILAN, "newcomer", "either")
    asked.stands(DECLINED)
    c.recheck("incumbent", admitted())

    c = s.case("a winner by the conflict rules displaces nothing until it is approved")
    asked = opposed(c, 60, WAITING)
    c.recheck("incumbent", admitted())
    asked.answer(A1)
    asked.stands(admitted())
    c.recheck("incumbent", LOST)

    c = s.case("waiting for approval does not make an instruction newer")
    asked = Asked(c, c.grant(constraints=asking()), instruction=ask("continue"))
    c.clock(60)
    c.admit(c.message(AXUAN, c.grant(YILAN, AXUAN), instruction=ask("stop")), admitted(), "stop")
    c.clock(120)
    asked.answer(YILAN)
    asked.stands(LOST)
    c.recheck("stop", admitted())
