"""Which rule decides, and what then reaches the host."""

import invalid
import operators
from case import ALLOWED, PARTS, VIOLATION, Suite, admitted, ask, awaiting, request, respelt
from signing import A1, AXUAN, RUOLAN, YILAN, Json

ALONE: Json = {**ALLOWED, "instruction_only": True}


def suite() -> Suite:
    s = Suite("The rules of a grant, and their operators.", [YILAN, RUOLAN, AXUAN, A1])
    for section in (members, order, chains, content, operators.cases, invalid.cases):
        section(s)
    return s


def ruled(*rules: Json) -> Json:
    return {"rules": list(rules)}


def up_to(most: int, **members: object) -> Json:
    return {"action": "run", "args": {"n": {"max": most}}, **members}


def members(s: Suite) -> None:
    optional: Json = {"optional": True}
    rows: list[tuple[str, Json, list[Json], list[Json]]] = [
        ("empty rules admit nothing", ruled(), [], [ask()]),
        (
            "an action is a name or a list, matched exactly",
            ruled({"action": "run"}, {"action": ["read", "列出"]}),
            [ask("run"), ask("read"), ask("列出")],
            [ask("write"), ask("Run"), ask("run "), ask("*")],
        ),
        (
            "a star matches no action that another rule names, whatever its case or padding",
            ruled({"action": "*", "other_args": True}, up_to(5), {"action": ["list", "read"]}),
            [ask("write", n=9), ask("runs", n=9), ask("run", n=5)],
            [ask(action, n=9) for action in ["run", "RUN", " run", "Run\t", "read"]],
        ),
        (
            "without operators a resource has no white space or control character",
            ruled({"action": "run"}),
            [ask(resource="repo/协议")],
            [ask(resource=name) for name in ["repo and more", "repo\n", "repo\u3000a"]],
        ),
        (
            "a resource can have operators",
            ruled({"action": "run", "resource": {"prefix": "my docs"}}),
            [ask(resource="my docs/a b")],
            [ask(resource="my docs2"), ask(resource="shop")],
        ),
        (
            "an unlisted argument fails, and so does a missing one",
            ruled({"action": "run", "args": {"a": {}, "b": optional}}),
            [ask(a=1), ask(a=1, b=2)],
            [ask(), ask(b=2), ask(a=1, c=3), ask(a=1, c=None), ask(A=1)],
        ),
        (
            "a rule with no args takes none",
            ruled({"action": "run"}),
            [ask(), {"resource": "shop", "action": "run"}],
            [ask(a=1)],
        ),
        (
            "other_args passes the unlisted, but none that differs only by case",
            ruled({"action": "run", "args": {"n": {"max": 5}, "to": optional}, "other_args": True}),
            [ask(n=5), ask(n=5, more=9)],
            [ask(n=6), ask(more=9), ask(n=5, N=9), ask(n=5, To="a")],
        ),
        (
            "other_args does not reach into fields",
            ruled({"action": "run", "args": {"a": {"fields": {}}}, "other_args": True}),
            [ask(a={}, b=1)],
            [ask(a={"b": 1})],
        ),
        (
            "plain constraints hold beside rules",
            ruled(up_to(9)) | {"args.n": {"min": 3}, "resource": {"prefix": "shop"}},
            [ask(n=3)],
            [ask(n=2), ask(n=10), ask(resource="bank", n=3)],
        ),
        (
            "plain constraints pass other arguments, but none that differs only by case",
            {"args.n": {"max": 5}},
            [ask(n=5, more=9)],
            [ask(n=5, N=9)],
        ),
    ]
    for name, constraints, passing, failing in rows:
        c = s.case(name)
        c.use(c.grant(constraints=constraints))
        for instructions, expect in [(passing, ALLOWED), (failing, VIOLATION)]:
            for instruction in instructions:
                c.instruct(instruction, expect)

    c = s.case("rules need an instruction")
    chain = c.grant(constraints=ruled({"action": "*", "other_args": True, "text": True}))
    c.admit(c.message(RUOLAN, chain), VIOLATION)


def order(s: Suite) -> None:
    c = s.case("the first rule that is met in full decides")
    c.use(c.grant(constraints=ruled(up_to(5), up_to(50, approval={}))))
    for n, expect in [(5, ALLOWED), (6, awaiting("approval")), (51, VIOLATION)]:
        c.instruct(ask(n=n), expect)

    c = s.case("two rules that are each met in part admit nothing")
    first, second = ({"a": {"one_of": [n]}, "b": {"one_of": [n]}} for n in (1, 2))
    c.use(c.grant(constraints=ruled(*({"action": "run", "args": it} for it in (first, second)))))
    c.instruct(ask(a=2, b=2), ALLOWED)
    c.instruct(ask(a=1, b=2), VIOLATION)


def chains(s: Suite) -> None:
    c = s.case("every grant of a chain must pass, so a child can only narrow")
    root = c.grant(can_delegate=True, constraints=ruled(up_to(50), {"action": "read"}))
    middle = c.grant(RUOLAN, AXUAN, root, can_delegate=True)
    c.use(middle)
    c.instruct(ask("read"), ALLOWED)
    c.instruct(ask(n=51), VIOLATION)
    own = ruled({"action": "run", "args": {"n": {"min": 10, "max": 500}}}, {"action": "write"})
    c.use(c.grant(AXUAN, A1, middle, constraints=own))
    c.instruct(ask(n=50), ALLOWED)
    for instruction in [ask(n=9), ask(n=51), ask("read"), ask("write")]:
        c.instruct(instruction, VIOLATION)

    c = s.case("an invalid parent fails its child")
    root = c.grant(can_delegate=True, constraints=invalid.rule(deny=True))
    c.use(c.grant(RUOLAN, AXUAN, root, constraints=ruled({"action": "ping"})), valid=False)
    c.instruct(ask("ping"), VIOLATION)


def content(s: Suite) -> None:
    c = s.case("the host gets the instruction alone, unless the deciding rule says text")
    c.use(c.grant(constraints=ruled(up_to(5, text=True), up_to(50), {"action": "read"})))
    c.instruct(ask(n=5), ALLOWED, parts=PARTS)
    c.instruct(ask(n=6) | {"irreversible": True}, ALONE, parts=[{"data": ask(n=6)}])
    c.instruct({"resource": "shop/", "action": "read"}, ALONE, parts=[{"data": ask("read")}])

    c = s.case("text needs the deciding rule of every grant that has rules")
    speaks, silent = ruled(up_to(5, text=True)), ruled(up_to(5))
    alone = [{"data": ask(n=1)}]
    for above, below, parts in [
        (speaks, speaks, PARTS),
        (speaks, None, PARTS),
        (speaks, silent, alone),
        (silent, speaks, alone),
        (silent, None, alone),
    ]:
        root = c.grant(can_delegate=True, constraints=above)
        c.use(c.grant(RUOLAN, AXUAN, root, constraints=below))
        c.instruct(ask(n=1), ALLOWED, parts=parts)

    c = s.case("a number is checked and handed over in its JCS form")
    chain = c.grant(constraints=ruled(up_to(500)))
    for spelling in ["500.0", "5e2", "500.00000000000000001"]:
        claims = respelt(c.claims(RUOLAN, chain, instruction=ask(n="?")), '"?"', spelling)
        c.admit(request(RUOLAN.jws(claims), chain), admitted(), parts=[{"data": ask(n=500)}])
