"""Trust between domains, scope mapping, and the sandbox."""

from collections.abc import Sequence

from case import DAY, PENDING, START, Case, Suite, admitted, duplicate, refused, request
from signing import (
    AWAY,
    FAR,
    FAR_AGENT,
    FAR_OWNER,
    FOURTH,
    FOURTH_AGENT,
    FOURTH_OWNER,
    HOME,
    MINGDE,
    OWNER,
    RUOLAN,
    SECOND,
    THIRD,
    THIRD_AGENT,
    THIRD_OWNER,
    YILAN,
    Json,
    Principal,
    present,
)

AGENTS = {OWNER: MINGDE, FAR_OWNER: FAR_AGENT, THIRD_OWNER: THIRD_AGENT, FOURTH_OWNER: FOURTH_AGENT}
UNTRUSTED = refused("trust_insufficient")


def suite() -> Suite:
    s = Suite(
        "Trust declarations, the loss of level by distance, scope mapping and the sandbox.",
        [YILAN, SECOND, RUOLAN, *AGENTS, *AGENTS.values()],
    )
    for section in (declarations, distance, mapping, sandbox):
        section(s)
    return s


def foreign(level: str, scope: Sequence[str] = ("local",), sandbox: str = "isolated") -> Json:
    return admitted(level, scope, cross_domain=True, sandbox=sandbox)


def trusted(domain: str, **changes: object) -> Json:
    entry = {"domain_id": domain, "trust_level": "direct", "max_delegation_hops": 3}
    return {**entry, "expires_at": (START + DAY) * 1000, **changes}


def declare(c: Case, origin: Principal, domain: str, **changes: object) -> None:
    c.take(origin.declaration([trusted(domain, **changes)], c.now * 1000))


def rule(source: str = "docs", target: str = "local", **changes: object) -> Json:
    names = {"source_scope": source, "target_scope": target}
    return present(
        {**names, "translation": "exact", "effect": "allow", "auto_map": True, **changes}
    )


def table(c: Case, rules: list[Json], domain: str = AWAY, default: str = "restrict") -> None:
    ends = {"source_domain": domain, "target_domain": HOME}
    c.take({"scope_mapping": {"id": "map", **ends, "rules": rules, "default_effect": default}})


def trust_away(c: Case, *rules: Json, default: str = "restrict", **changes: object) -> None:
    table(c, list(rules) or [rule()], default=default)
    declare(c, YILAN, AWAY, scope_mapping="ref:map", **changes)


def send(c: Case, origin: Principal = OWNER, **claims: object) -> Json:
    chain = c.grant(origin, AGENTS[origin], scope=["*"], level="override")
    return c.message(AGENTS[origin], chain, **claims)


def declarations(s: Suite) -> None:
    c = s.case("a known key is not trust, and neither is the other side's declaration")
    c.admit(send(c), UNTRUSTED)
    declare(c, OWNER, HOME, trust_level="mutual")
    c.admit(send(c), UNTRUSTED)

    c = s.case("a message's trust_chain is only a hint")
    chain = c.grant(OWNER, MINGDE)
    hint = {"source_domain": HOME, "trust_chain": [{"domain": HOME, "hop": 0.0}]}
    c.admit(request(c.token(MINGDE, chain), chain, cross_domain=hint), UNTRUSTED)

    c = s.case("only the domain's own Origin declares")
    for signer in (RUOLAN, OWNER):
        c.take(signer.declaration([trusted(AWAY)], START * 1000, HOME), "refused")
    c.admit(send(c), UNTRUSTED)

    c = s.case("an edited declaration")
    edited = YILAN.declaration([trusted(FAR)], START * 1000)
    edited["trust_declaration"]["trusted_domains"] = [trusted(AWAY)]
    c.take(edited, "bad_signature")
    c.admit(send(c), UNTRUSTED)

    c = s.case("a declaration expires")
    trust_away(c, expires_at=(START + 60) * 1000)
    c.admit(send(c), foreign("request") | {"chain": [OWNER.did, MINGDE.did]})
    c.clock(61)
    c.admit(send(c), UNTRUSTED)

    c = s.case("the newest declaration counts, in whichever order they come")
    c.take(YILAN.declaration([], START * 1000))
    c.take(YILAN.declaration([trusted(AWAY)], START * 1000 - 1), "either")
    c.admit(send(c), UNTRUSTED)

    c = s.case("a withdrawal holds until an Origin declares that domain again")
    trust_away(c, declared_at=START * 1000)
    c.clock(1)
    c.take(YILAN.declaration([], c.now * 1000))
    c.clock(2)
    declare(c, SECOND, AWAY, declared_at=START * 1000)
    c.admit(send(c), UNTRUSTED)
    c.clock(3)
    declare(c, SECOND, AWAY, declared_at=c.now * 1000)
    c.admit(send(c), foreign("request"))

    def partial(origin: Principal, at: int, entries: list[Json], *removed: Json) -> Json:
        return origin.declaration(entries, at, complete_as_of=0, removed_domains=list(removed))

    first, second = START * 1000 - 2, START * 1000 - 1
    away = partial(YILAN, first, [trusted(AWAY, declared_at=first)])
    far = partial(SECOND, second, [trusted(FAR, declared_at=second)])
    for name, order in [("in order", [away, far]), ("the older one last", [far, away])]:
        c = s.case(f"two Origins each declare a partner, and both stay: {name}")
        for declaration in order:
            c.take(declaration)
        for origin in (OWNER, FAR_OWNER):
            c.admit(send(c, origin), foreign("inform", []))

    c = s.case("removed_domains withdraws another Origin's partner, and no replay brings it back")
    c.take(away)
    c.take(partial(SECOND, second, [], {"domain_id": AWAY, "removed_at": second}))
    c.admit(send(c), UNTRUSTED)
    c.take(away, "either")
    c.take(partial(YILAN, START * 1000, [trusted(AWAY, declared_at=first)]))
    c.admit(send(c), UNTRUSTED)

    c = s.case("a withdrawal dated far ahead holds, and outranks no later declaration")
    trust_away(c)
    c.take(YILAN.declaration([], (START + 30 * DAY) * 1000))
    c.admit(send(c), UNTRUSTED)
    c.clock(1)
    declare(c, YILAN, AWAY)
    c.admit(send(c), foreign("request"))

    c = s.case("the executor blocks a trusted domain")
    trust_away(c)
    c.step("block", did=AWAY)
    c.admit(send(c), UNTRUSTED)

    c = s.case("a foreign Origin needs a grant")
    trust_away(c)
    c.admit(c.message(OWNER), refused("untrusted_root"))

    c = s.case("a foreign invocation lasts at most an hour")
    trust_away(c)
    c.admit(send(c, exp=START + 3600), foreign("request"))
    c.admit(send(c, exp=START + 3601), UNTRUSTED)


def distance(s: Suite) -> None:
    c = s.case("one hop costs a level, and override first becomes execute")
    trust_away(c)
    for asked, given in [("override", "request"), ("execute", "request"), ("request", "inform")]:
        c.admit(send(c, level=asked), foreign(given))
    c.step("domain", did=AWAY, allow_override=True)
    c.admit(send(c, level="override"), foreign("execute"))

    for trust_level, level in [("mutual", "request"), ("indirect", "inform")]:
        c = s.case(f"{trust_level} trust")
        trust_away(c, trust_level=trust_level)
        c.admit(send(c), foreign(level))

    c = s.case("two hops cost two levels, three give inform, and four are too many")
    for origin, domain in [(YILAN, AWAY), (OWNER, FAR), (FAR_OWNER, THIRD), (THIRD_OWNER, FOURTH)]:
        declare(c, origin, domain)
    for domain in (FAR, THIRD):
        table(c, [rule()], domain)
        c.step("domain", did=domain, allow_override=True)
    c.admit(send(c, FAR_OWNER), foreign("inform"))
    c.admit(send(c, FAR_OWNER, level="override"), foreign("request"))
    c.admit(send(c, THIRD_OWNER, level="override"), foreign("inform"))
    c.admit(send(c, FOURTH_OWNER), refused("chain_limit"))

    c = s.case("max_delegation_hops bounds the path from its own domain on")
    trust_away(c, max_delegation_hops=1)
    declare(c, OWNER, FAR)
    c.admit(send(c), foreign("request"))
    c.admit(send(c, FAR_OWNER), refused("chain_limit"))

    c = s.case("a local grant to a foreign agent keeps its scope names and loses a level")
    trust_away(c)
    c.admit(c.message(MINGDE, c.grant(YILAN, MINGDE)), foreign("request", ["docs"]))

    c = s.case("a chain is as far away as its farthest principal")
    trust_away(c)
    chain = c.grant(MINGDE, RUOLAN, c.grant(YILAN, MINGDE, can_delegate=True))
    c.admit(c.message(RUOLAN, chain), foreign("request", ["docs"]))


def mapping(s: Suite) -> None:
    unmapped, denied = foreign("inform", []), refused("scope_violation")

    c = s.case("with no table a scope has no local name")
    declare(c, YILAN, AWAY)
    c.admit(send(c), unmapped)

    c = s.case("prefix continues only at a separator, and a wildcard never maps")
    trust_away(c, rule("csb", translation="prefix"), rule("ops/", translation="prefix"))
    for scope in ["csb", "csb-protocol", "ops/deploy"]:
        c.admit(send(c, scope=[scope]), foreign("request"))
    for scope in ["csbx", "csb-*"]:
        c.admit(send(c, scope=[scope]), unmapped)

    c = s.case("deny wins, then exact, then the longest prefix")
    trust_away(
        c,
        rule("a", "short", translation="prefix"),
        rule("a-b", "long", translation="prefix"),
        rule("a-b", "exact"),
        rule("a-x-y", "exact"),
        rule("a-x", translation="prefix", effect="deny"),
    )
    for scope, target in [("a-c", "short"), ("a-b-c", "long"), ("a-b", "exact")]:
        c.admit(send(c, scope=[scope]), foreign("request", [target]))
    c.admit(send(c, scope=["a-x-y"]), denied)
    c.admit(send(c, scope=["a-b", "a-x"]), denied)
    c.admit(send(c, scope=["a-b", "other"]), unmapped)

    for default, expect in [("allow", foreign("request", ["other"])), ("deny", denied)]:
        c = s.case(f"default_effect {default}")
        trust_away(c, default=default)
        c.admit(send(c, scope=["other"]), expect)

    c = s.case("restrict costs one more level and caps the sandbox")
    trust_away(c, rule(effect="restrict"))
    c.step("domain", did=AWAY, sandbox="full", allow_override=True)
    c.admit(send(c), foreign("inform", sandbox="restricted"))
    c.admit(send(c, level="override"), foreign("request", sandbox="restricted"))

    c = s.case("a custom rule whose function the host lacks")
    trust_away(c, rule(translation="custom"))
    c.admit(send(c), denied)

    c = s.case("rules that disagree wait for the Origin")
    trust_away(c, rule(target="one"), rule(target="other"))
    c.admit(send(c), PENDING)

    c = s.case("a declined scope does not map by itself until the Origin confirms")
    trust_away(c)
    c.admit(send(c), foreign("request"), "live")
    names = {"source_domain": AWAY, "source_scope": "docs"}
    c.take(c.statement(YILAN, "mapping_decision", **names))
    c.recheck("live", denied)
    c.admit(send(c), denied)
    c.clock(1)
    c.take(c.statement(YILAN, "mapping_decision", **names, target_scope="local"))
    c.admit(send(c), foreign("request"))

    c = s.case("without auto_map it waits until the local Origin confirms")
    trust_away(c, rule(auto_map=None))
    c.admit(send(c, jti="job"), PENDING, "waiting")
    c.admit(send(c, jti="job"), duplicate("pending"))
    claims = {"source_domain": AWAY, "source_scope": "docs", "target_scope": "local"}
    c.take(c.statement(OWNER, "mapping_decision", **claims), "refused")
    c.recheck("waiting", PENDING)
    c.take(c.statement(YILAN, "mapping_decision", **claims))
    c.recheck("waiting", foreign("request"))


def sandbox(s: Suite) -> None:
    c = s.case("only the operator loosens the sandbox, and a message can tighten it")
    trust_away(c)
    chain = c.grant(OWNER, MINGDE)

    def ask(level: str, given: str) -> None:
        message = request(c.token(MINGDE, chain), chain, cross_domain={"sandbox_level": level})
        c.admit(message, foreign("request", sandbox=given))

    ask("full", "isolated")
    c.step("domain", did=AWAY, sandbox="full")
    ask("full", "full")
    ask("restricted", "restricted")

    c = s.case("indirect trust is at most restricted")
    trust_away(c, trust_level="indirect")
    c.step("domain", did=AWAY, sandbox="full")
    c.admit(send(c), foreign("inform", sandbox="restricted"))

    def operate(operation: str, resource: str, code: str | None) -> None:
        c.step("operate", of="task", operation=operation, resource=resource, expect={"code": code})

    c = s.case("an isolated task only reads what is public", public_resources=["public"])
    trust_away(c)
    c.admit(send(c), foreign("request"), "task")
    operate("read", "public/readme", None)
    operate("write", "public/readme", "sandbox_restriction")
    operate("read", "payroll", "sandbox_restriction")

    c = s.case("the forbidden operations hold even at full")
    trust_away(c)
    c.step("domain", did=AWAY, sandbox="full")
    c.admit(send(c), foreign("request", sandbox="full"), "task")
    operate("write", "payroll", None)
    for operation in ["delete_identity", "modify_trust_anchors", "access_private_memory"]:
        operate(operation, "payroll", "sandbox_restriction")
