"""Constraints that fail their whole grant, and the limits on their size."""

from case import ALLOWED, VIOLATION, Suite, ask
from signing import EXECUTOR, HOME, SECOND, YILAN, Json

BUDGET: Json = {"total": 5, "at": EXECUTOR}
SPEND: Json = {"spend": {"b": 1}}


def after_ping(*rules: Json, **budgets: object) -> Json:
    """The first rule admits a `ping`, so only a mistake elsewhere in the grant can refuse that."""
    return {"rules": [{"action": "ping"}, *rules], "budgets": {"b": BUDGET, **budgets}}


def rule(**members: object) -> Json:
    return after_ping({"action": "pay", **members})


def operators(**members: object) -> Json:
    return rule(args={"x": members})


def nested(depth: int) -> Json:
    inner: Json = {}
    for level in range(depth):
        inner = {"each": inner} if level % 2 else {"fields": {"y": inner}}
    return operators(**inner)


def cases(s: Suite) -> None:
    pair = [YILAN.did, SECOND.did]
    invalid: dict[str, Json] = {
        "rules that are null": {"rules": None},
        "rules that are no array": {"rules": {"action": "ping"}},
        "a rule with no action": after_ping({"args": {}}),
        "an empty list of actions": rule(action=[]),
        "a star in a list of actions": rule(action=["pay", "*"]),
        "an unknown member of a rule": rule(deny=True),
        "a null member of a rule": rule(approval=None),
        "a flag that is no boolean": rule(other_args="true"),
        "null for an argument's operators": rule(args={"x": None}),
        "an unknown operator": operators(regex=".*"),
        "an unknown operator on the resource": rule(resource={"regex": ".*"}),
        "an unknown operator within each": operators(each={"regex": ".*"}),
        "a null operator": operators(max=None),
        "a bound that is text": operators(max="5"),
        "a negative max_length": operators(max_length=-1),
        "a relative root": operators(path="srv/data"),
        "a base with no scheme": operators(url=["example.com"]),
        "a newer operator outside rules": {"action": {"glob": "*"}},
        "budgets without rules": {"budgets": {"b": BUDGET}},
        "a budget with no total": after_ping(b={"at": EXECUTOR}),
        "a budget with no at": after_ping(b={"total": 5}),
        "a budget at a whole domain": after_ping(b=BUDGET | {"at": HOME}),
        "a negative total": after_ping(b=BUDGET | {"total": -1}),
        "a window of no length": after_ping(b=BUDGET | {"per": 0}),
        "a null member of a budget": after_ping(b=BUDGET | {"per": None}),
        "an unknown member of a budget": after_ping(b=BUDGET | {"currency": "CNY"}),
        "an empty spend": rule(spend={}),
        "spending a budget that is not there": rule(spend={"other": 1}),
        "spending a negative number": rule(spend={"b": -1}),
        "an unknown member of an approval": rule(approval={"within": 60}),
        "an approval from nobody": rule(approval={"from": []}),
        "needing no approver": rule(approval={"from": pair, "need": 0}),
        "needing more approvers than are distinct": rule(approval={"from": pair * 2, "need": 3}),
        "a free rule after one that spends": after_ping(
            {"action": "pay", **SPEND}, {"action": ["read", "pay"]}
        ),
        "a rule that only spends after one that needs approval": after_ping(
            {"action": "pay", "approval": {}}, {"action": "pay", **SPEND}
        ),
        "a free star after one that spends": after_ping({"action": "*", **SPEND}, {"action": "*"}),
    }
    for name, constraints in invalid.items():
        c = s.case(f"invalid: {name}")
        c.use(c.grant(constraints=constraints), valid=False)
        c.instruct(ask("ping"), VIOLATION)

    c = s.case("a free rule may come before one that spends, or be for another action")
    rules: list[Json] = [{"action": "pay"}, {"action": "pay", **SPEND}, {"action": "*"}]
    c.use(c.grant(constraints=after_ping(*rules)))
    c.instruct(ask("ping"), ALLOWED)

    for excess, expect in enumerate([ALLOWED, VIOLATION]):
        count, budgets, depth, named = (most + excess for most in (256, 16, 8, 32))
        approvers = [f"{HOME}:agent:{n}" for n in range(named)]
        for name, constraints in {
            f"{count} rules": after_ping(*[{"action": "a"}] * (count - 1)),
            f"{budgets} budgets": after_ping(**{f"b{n}": BUDGET for n in range(1, budgets)}),
            f"{depth} levels of each and fields": nested(depth),
            f"{named} approvers": rule(approval={"from": approvers}),
        }.items():
            c = s.case(f"{'past' if excess else 'at'} the limit: {name}")
            c.use(c.grant(constraints=constraints), valid=not excess)
            c.instruct(ask("ping"), expect)
