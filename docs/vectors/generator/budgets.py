"""What is spent, what is held, and what comes back."""

from case import (
    ALLOWED,
    DAY,
    VIOLATION,
    Case,
    Suite,
    admitted,
    ask,
    awaiting,
    duplicate,
    refused,
)
from signing import A1, A2, AXUAN, EXECUTOR, RUOLAN, SECOND, YILAN, Json, present

OVER = refused("over_budget")


def suite() -> Suite:
    s = Suite("Budgets, and what gives an amount back.", [YILAN, SECOND, RUOLAN, AXUAN, A1, A2])
    for section in (sums, windows, sharing, holds, returns):
        section(s)
    return s


def paying(most: float | None = None, **members: object) -> Json:
    args = {"amount": present({"max": most})}
    return {"action": "pay", "args": args, "spend": {"money": "amount"}, **members}


def budgeted(total: float, *rules: Json, **members: object) -> Json:
    budget = {"total": total, "at": EXECUTOR, **members}
    return {"rules": list(rules) or [paying()], "budgets": {"money": budget}}


def pay(c: Case, amount: object, expect: Json = ALLOWED, label: str | None = None) -> None:
    c.instruct(ask("pay", amount=amount), expect, label=label)


def has_left(c: Case, amount: float) -> None:
    """Shows that exactly this much is left, by spending it."""
    if amount:
        pay(c, amount)
    pay(c, 1e-9, OVER)


def sums(s: Suite) -> None:
    c = s.case("a total may be reached and not passed, also after a restart")
    c.use(c.grant(constraints=budgeted(2000)))
    pay(c, 1500)
    c.step("restart")
    pay(c, 501, OVER)
    has_left(c, 500)
    pay(c, 0)

    for name, total, amounts in [
        ("0.1 and 0.2 are 0.3", 0.3, [0.1, 0.2]),
        ("0.7 and 0.1 leave nothing of 0.8", 0.8, [0.7, 0.1]),
        ("a billionth is not lost in a large sum", 1e15, [1e15 - 1, 0.999999999, 1e-9]),
    ]:
        c = s.case(f"sums are exact: {name}")
        c.use(c.grant(constraints=budgeted(total)))
        for amount in amounts:
            pay(c, amount)
        has_left(c, 0)

    c = s.case("an amount is a number of at least 0 with at most 9 decimals")
    c.use(c.grant(constraints=budgeted(10)))
    for odd in [-1, 1e-10, 0.1 + 0.2, "1", True, None, [1]]:
        pay(c, odd, VIOLATION)
    pay(c, 1e300, OVER)
    has_left(c, 10)

    c = s.case("an unlisted amount must be there, under one spelling")
    c.use(c.grant(constraints=budgeted(10, paying(args={}, other_args=True))))
    c.instruct(ask("pay"), VIOLATION)
    c.instruct(ask("pay", amount=1, Amount=99), VIOLATION)
    has_left(c, 10)

    c = s.case("once a rule has decided, a later one is not tried")
    limits = budgeted(5, paying(), paying(spend={"calls": 1}))
    limits["budgets"]["calls"] = {"total": 100, "at": EXECUTOR}
    c.use(c.grant(constraints=limits))
    pay(c, 6, OVER)
    pay(c, "6", VIOLATION)

    c = s.case("a number counts calls, and a rule takes from all its budgets or none")
    limits = budgeted(10, paying(spend={"money": "amount", "calls": 1}), {"action": "read"})
    limits["budgets"]["calls"] = {"total": 2, "at": EXECUTOR}
    c.use(c.grant(constraints=limits))
    for amount, expect in [(1, ALLOWED), (10, OVER), (1, ALLOWED), (1, OVER)]:
        pay(c, amount, expect)
    c.instruct(ask("read"), ALLOWED)

    c = s.case("a budget is spent only at its own executor")
    c.use(c.grant(constraints=budgeted(10, paying(), {"action": "read"}, at=A1.did)))
    pay(c, 1, VIOLATION)
    c.instruct(ask("read"), ALLOWED)

    c = s.case("a retry and a refusal spend nothing, and a noted instruction is charged")
    chain = c.grant(constraints=budgeted(10))
    changes: list[tuple[Json, Json]] = [
        ({"jti": "job"}, admitted()),
        ({"jti": "job"}, duplicate("admitted")),
        ({"scope": ["deploy"]}, refused("scope_violation")),
        ({"level": "inform"}, admitted("inform")),
    ]
    for claims, expect in changes:
        c.admit(c.message(RUOLAN, chain, instruction=ask("pay", amount=3), **claims), expect)
    c.use(chain)
    has_left(c, 4)


def windows(s: Suite) -> None:
    c = s.case("a total holds over every window, and not by the calendar")
    c.use(c.grant(constraints=budgeted(100, per=3600)))
    pay(c, 60)
    c.clock(3000)
    pay(c, 40)
    for second, left in [(3599, 0), (3600, 60), (6599, 0), (6600, 40), (DAY - 1, 100)]:
        c.clock(second)
        has_left(c, left)

    c = s.case("a clock that goes back refills nothing")
    c.use(c.grant(constraints=budgeted(100, per=60)))
    c.clock(120)
    pay(c, 100)
    c.clock(30)
    has_left(c, 0)


def sharing(s: Suite) -> None:
    c = s.case("sub-agents share what their parent has")
    root = c.grant(can_delegate=True, constraints=budgeted(100))
    c.use(c.grant(RUOLAN, AXUAN, root))
    pay(c, 50)
    c.use(c.grant(RUOLAN, A1, root, constraints=budgeted(1000)))
    pay(c, 51, OVER)
    pay(c, 30)
    c.use(root)
    has_left(c, 20)

    c = s.case("every grant of a chain is charged, or none")
    root = c.grant(can_delegate=True, constraints=budgeted(100))
    child = c.grant(RUOLAN, AXUAN, root, constraints=budgeted(30))
    c.use(child)
    pay(c, 31, OVER)
    c.use(root)
    pay(c, 80, label="parent")
    c.use(child)
    pay(c, 21, OVER)
    c.step("report", of="parent", status="not_acted")
    has_left(c, 30)
    c.use(root)
    has_left(c, 70)

    c = s.case("a counter that two grants of a chain share is charged once")
    same: Json = {"delegation_id": "shared", "constraints": budgeted(10), "can_delegate": True}
    middle = c.grant(RUOLAN, RUOLAN, c.grant(can_delegate=True), **same)
    c.use(c.grant(RUOLAN, AXUAN, middle, **same))
    pay(c, 6)
    has_left(c, 4)

    c = s.case("a counter belongs to an issuer, a delegation_id and a name")
    renamed = {
        "rules": [paying(spend={"cash": "amount"})],
        "budgets": {"cash": {"total": 10, "at": EXECUTOR}},
    }
    for issuer, name, limits in [
        (YILAN, "shop", budgeted(10)),
        (SECOND, "shop", budgeted(10)),
        (YILAN, "other", budgeted(10)),
        (YILAN, "shop", renamed),
    ]:
        c.use(c.grant(issuer, delegation_id=name, constraints=limits))
        has_left(c, 10)

    c = s.case("renewing a grant refills neither its budget nor its uses")
    terms: Json = {"delegation_id": "shop", "aud": EXECUTOR}
    c.use(c.grant(constraints=budgeted(100), **terms))
    pay(c, 70)
    counted: Json = {"delegation_id": "once", "aud": EXECUTOR, "max_uses": 1}
    c.use(c.grant(**counted))
    pay(c, 1)
    for day in (30, 31):
        c.clock(day * DAY)
    c.use(c.grant(constraints=budgeted(100), **terms))
    has_left(c, 30)
    c.use(c.grant(constraints=budgeted(150), **terms))
    has_left(c, 50)
    c.use(c.grant(**counted))
    pay(c, 1, refused("used_up"))


def holds(s: Suite) -> None:
    rules = [paying(50), paying(approval={})]

    c = s.case("a pending instruction holds its amount, until it expires unadmitted")
    c.use(c.grant(constraints=budgeted(100, *rules)))
    pay(c, 60, awaiting("approval"), "held")
    pay(c, 60, OVER)
    has_left(c, 40)
    c.clock(600)
    c.recheck("held", refused("expired"))
    pay(c, 50)
    has_left(c, 10)

    c = s.case("a hold ends when its grant is revoked")
    root = c.grant(can_delegate=True, constraints=budgeted(60, *rules))
    child = c.grant(RUOLAN, AXUAN, root)
    c.use(child)
    pay(c, 60, awaiting("approval"), "held")
    c.take(c.revocation(RUOLAN, child[1]))
    c.recheck("held", refused("revoked"))
    c.use(root)
    pay(c, 50)

    c = s.case("the loser of a conflict spends only if it had been admitted")
    acts = paying(action=["continue", "stop", "pay"])
    c.use(c.grant(constraints=budgeted(100, acts)))
    c.instruct(ask("continue", amount=10), ALLOWED, label="first")
    c.admit(c.message(instruction=ask("stop")), admitted())
    c.recheck("first", refused("conflict_lost"))
    c.instruct(ask("continue", amount=20), refused("conflict_lost"))
    has_left(c, 90)


def returns(s: Suite) -> None:
    c = s.case("completion, failure and expiry give nothing back")
    c.use(c.grant(constraints=budgeted(100)))
    for status in ("completed", "failed"):
        pay(c, 30, label=status)
        c.step("report", of=status, status=status)
    pay(c, 30)
    c.clock(7200)
    has_left(c, 10)

    c = s.case("not_acted frees the amount, the use and the jti")
    chain = c.grant(aud=EXECUTOR, max_uses=1, constraints=budgeted(100))
    job: Json = {"jti": "job", "instruction": ask("pay", amount=100)}
    c.admit(c.message(RUOLAN, chain, **job), admitted(), "first")
    c.step("report", of="first", status="not_acted")
    c.recheck("first", refused("unavailable"))
    c.admit(c.message(RUOLAN, chain, **job), admitted())
    c.admit(c.message(RUOLAN, chain, **job), duplicate("admitted"))
    c.use(chain)
    pay(c, 0, refused("used_up"))

    c = s.case("not_acted frees an amount only in the windows that had it")
    c.use(c.grant(constraints=budgeted(100, per=60)))
    pay(c, 70, label="old")
    c.clock(60)
    pay(c, 40, label="new")
    c.clock(70)
    pay(c, 60)
    c.step("report", of="old", status="not_acted")
    has_left(c, 0)
    c.step("report", of="new", status="not_acted")
    has_left(c, 40)
