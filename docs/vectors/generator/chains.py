"""Grants: who may issue them, how they narrow, what they cover, and how they end."""

from case import DAY, START, Suite, admitted, refused, request
from signing import (
    A1,
    A2,
    AWAY,
    AXUAN,
    EXECUTOR,
    HOME,
    RUOLAN,
    SECOND,
    YILAN,
    Json,
    claims_of,
    digest,
)


def suite() -> Suite:
    s = Suite(
        "Chains of grants, scopes, levels, revocations and blocks.",
        [YILAN, SECOND, RUOLAN, AXUAN, A1, A2],
    )
    for section in (roots, children, reach, revocations, superseding):
        section(s)
    return s


def roots(s: Suite) -> None:
    rows: list[tuple[str, Json, Json]] = [
        ("one grant", {}, admitted(grantor=YILAN.did, chain=[YILAN.did, RUOLAN.did])),
        ("a grant may be old", {"iat": START - DAY}, admitted()),
        ("a grant dated 6 s ahead", {"iat": START + 6}, refused("clock_skew")),
        ("a grant at its exp", {"iat": START - 60, "exp": START}, refused("expired")),
        ("a grant for several audiences", {"aud": [AWAY, EXECUTOR]}, admitted()),
        ("a grant for another executor", {"aud": AXUAN.did}, refused("wrong_audience")),
        ("a domain is no prefix of another", {"aud": HOME[:-1]}, refused("wrong_audience")),
        ("a grant with no delegation_id", {"delegation_id": None}, refused("malformed")),
        ("can_delegate as a string", {"can_delegate": "true"}, refused("malformed")),
        ("max_uses for a whole domain", {"max_uses": 1}, refused("malformed")),
        ("an invocation is no grant", {"csb_use": "invocation"}, refused("malformed")),
        ("a grant to someone else", {"sub": AXUAN.did}, refused("wrong_holder")),
    ]
    for name, changes, expect in rows:
        c = s.case(name)
        c.admit(c.message(RUOLAN, c.grant(**changes)), expect)

    c = s.case("an agent with no grant")
    c.admit(c.message(RUOLAN), refused("untrusted_root"))

    c = s.case("an Origin's invocation that names a grant, and comes with none")
    c.admit(c.message(delegation_id="del_1"), refused("broken_chain"))

    c = s.case("delegation_iss is the issuer of the last grant")
    chain = c.grant()
    c.admit(c.message(RUOLAN, chain, delegation_iss=AXUAN.did), refused("broken_chain"))
    c.admit(c.message(RUOLAN, chain, delegation_iss=YILAN.did), admitted())

    c = s.case("an exp in milliseconds")
    c.admit(c.message(RUOLAN, c.grant(exp=(c.now + 3600) * 1000)), refused("malformed"))
    c.admit(c.message(exp=(c.now + 600) * 1000), refused("malformed"))

    c = s.case("a root that an agent issued")
    c.admit(c.message(RUOLAN, c.grant(AXUAN, grantor=YILAN.did)), refused("untrusted_root"))

    c = s.case("a grant that its holder has edited")
    [grant] = c.grant()
    forged = RUOLAN.jws(claims_of(grant) | {"scope": ["*"]}, {"kid": YILAN.kid})
    c.admit(c.message(RUOLAN, [forged]), refused("bad_signature"))

    c = s.case("an invocation that names another grant")
    c.admit(c.message(RUOLAN, c.grant(), delegation_id="other"), refused("broken_chain"))

    c = s.case("a grant is no invocation")
    chain = c.grant(aud=EXECUTOR)
    c.admit(request(chain[0], chain), refused("malformed"))


def children(s: Suite) -> None:
    broken, whole = refused("broken_chain"), admitted(chain=[YILAN.did, RUOLAN.did, AXUAN.did])
    rows: list[tuple[str, Json, Json, Json]] = [
        ("a child that narrows", {"scope": ["*"]}, {"aud": EXECUTOR, "exp": START + 60}, whole),
        ("a parent may not delegate by default", {"can_delegate": None}, {}, broken),
        ("a child with a wider scope", {}, {"scope": ["docs", "deploy"]}, broken),
        ("a child with a higher level", {"level": "request"}, {}, broken),
        ("a child with a wider audience", {"aud": EXECUTOR}, {}, broken),
        ("a child that outlasts its parent", {}, {"exp": START + DAY + 1}, broken),
        ("a child of another parent", {}, {"parent": digest(b"other")}, broken),
        ("a child with no parent claim", {}, {"parent": None}, broken),
        ("a child that names another grantor", {}, {"grantor": SECOND.did}, broken),
        ("a child of a counted grant", {"aud": EXECUTOR, "max_uses": 2}, {"aud": EXECUTOR}, broken),
    ]
    for name, parent, child, expect in rows:
        c = s.case(name)
        root: Json = {"can_delegate": True, **parent}
        c.admit(c.message(AXUAN, c.grant(RUOLAN, AXUAN, c.grant(**root), **child)), expect)

    c = s.case("a child from someone who does not hold the parent")
    c.admit(c.message(AXUAN, c.grant(A1, AXUAN, c.grant(can_delegate=True))), broken)

    c = s.case("three grants, and four")
    chain: list[str] = []
    for issuer, holder in [(YILAN, RUOLAN), (RUOLAN, AXUAN), (AXUAN, A1)]:
        chain = c.grant(issuer, holder, chain, can_delegate=True)
    c.admit(c.message(A1, chain), admitted(chain=[YILAN.did, RUOLAN.did, AXUAN.did, A1.did]))
    c.admit(c.message(A2, c.grant(A1, A2, chain)), refused("chain_limit"))


def reach(s: Suite) -> None:
    for held, asked, is_covered in [
        ("*", "文档/协议", True),
        ("docs/*", "docs/a/b", True),
        ("docs/*", "docs/a/*", True),
        ("csb-*", "csb-protocol", True),
        ("repo:*", "repo:read", True),
        ("api.*", "api.v1", True),
        ("docs/*", "docs", False),
        ("docs/*", "*", False),
        ("docs*", "docs2", False),
        ("*/read", "docs/read", False),
        ("docs", "docs/a", False),
        ("docs", "Docs", False),
    ]:
        c = s.case(f"{held} {'covers' if is_covered else 'does not cover'} {asked}")
        expect = admitted(scope=[asked]) if is_covered else refused("scope_violation")
        c.admit(c.message(RUOLAN, c.grant(scope=[held]), scope=[asked]), expect)

    c = s.case("every requested scope must be covered")
    c.admit(c.message(RUOLAN, c.grant(), scope=["docs", "deploy"]), refused("scope_violation"))

    c = s.case("the level is the one asked for, up to the grant's")
    chain = c.grant(level="request")
    c.admit(c.message(RUOLAN, chain, level="inform"), admitted("inform"))
    c.admit(c.message(RUOLAN, chain, level="request"), admitted("request"))
    c.admit(c.message(RUOLAN, chain), refused("level_exceeded"))

    c = s.case("override needs a global grant")
    for scope, expect in [("*", admitted("override")), ("docs", refused("level_exceeded"))]:
        chain = c.grant(scope=[scope], level="override")
        c.admit(c.message(RUOLAN, chain, level="override"), expect)

    c = s.case("the host's table says which scope a resource needs", resources={"prod": "deploy"})
    for scope, expect in [
        ("docs", refused("scope_violation")),
        ("deploy", admitted(scope=["deploy"])),
    ]:
        instruction = {"resource": "prod/web", "action": "restart"}
        c.admit(c.message(scope=[scope], instruction=instruction), expect)

    table = {"repo": "docs", "repo/keys": "admin"}
    c = s.case("no spelling gets past the table, nor does what it leaves out", resources=table)
    for resource, expect in [
        ("repo/docs", admitted()),
        ("repo/docs/%2e%2e/keys/root", refused("malformed")),
        ("repo/docs/%252e%252e/keys/root", refused("malformed")),
        ("repo/docs\\..\\keys\\root", refused("malformed")),
        ("repo/keys?x=1", refused("scope_violation")),
        ("repo/%4Beys", refused("scope_violation")),
        ("repository", refused("scope_violation")),
        ("Repo", refused("scope_violation")),
    ]:
        c.admit(c.message(instruction={"resource": resource, "action": "read"}), expect)
    c.admit(c.message(), refused("scope_violation"))

    c = s.case("revocation, scope, level and constraints are checked in that order")
    chain = c.grant(level="request", constraints={"action": {"one_of": ["read"]}})
    c.admit(c.message(RUOLAN, chain, level="request"), refused("constraint_violation"))
    c.admit(c.message(RUOLAN, chain), refused("level_exceeded"))
    c.admit(c.message(RUOLAN, chain, scope=["deploy"]), refused("scope_violation"))
    c.take(c.revocation(YILAN, chain[0]))
    c.admit(c.message(RUOLAN, chain, scope=["deploy"]), refused("revoked"))


def revocations(s: Suite) -> None:
    for name, signer, position, counts in [
        ("its issuer revokes a grant before it is seen", RUOLAN, 1, True),
        ("its holder revokes a grant", AXUAN, 1, True),
        ("an issuer further up revokes a grant", YILAN, 1, True),
        ("revoking a grant ends its descendants", YILAN, 0, True),
        ("a holder further down cannot revoke a grant", AXUAN, 0, False),
        ("an outsider cannot revoke a grant", A1, 1, False),
    ]:
        c = s.case(name)
        chain = c.grant(RUOLAN, AXUAN, c.grant(can_delegate=True))
        c.take(c.revocation(signer, chain[position]), "accepted" if counts else "either")
        c.admit(c.message(AXUAN, chain), refused("revoked") if counts else admitted())

    c = s.case("a revocation stops a live instruction, and outlasts a restart")
    chain = c.grant()
    c.admit(c.message(RUOLAN, chain), admitted(), "live")
    c.take(c.revocation(YILAN, chain[0]))
    c.recheck("live", refused("revoked"))
    c.step("restart")
    c.admit(c.message(RUOLAN, chain), refused("revoked"))

    c = s.case("a delegation_id belongs to its issuer")
    c.take(c.revocation(SECOND, c.grant(SECOND, delegation_id="same")[0]))
    c.admit(c.message(RUOLAN, c.grant(delegation_id="same")), admitted())

    c = s.case("a revocation dated 6 s ahead")
    chain = c.grant()
    c.take(c.revocation(YILAN, chain[0], iat=START + 6))
    c.admit(c.message(RUOLAN, chain), refused("revoked"))

    c = s.case("the executor blocks a principal in the middle of a chain")
    c.step("block", did=RUOLAN.did)
    chain = c.grant(RUOLAN, AXUAN, c.grant(can_delegate=True))
    c.admit(c.message(AXUAN, chain), refused("revoked"))


def superseding(s: Suite) -> None:
    c = s.case("a grant ends the one that it supersedes, and inherits nothing from it")
    wide = c.grant(scope=["*"])
    c.admit(c.message(RUOLAN, wide), admitted(), "live")
    narrow = c.grant(supersedes=c.revocation(YILAN, wide[0]))
    c.admit(c.message(RUOLAN, narrow, scope=["deploy"]), refused("scope_violation"))
    c.recheck("live", refused("revoked"))
    c.step("restart")
    c.admit(c.message(RUOLAN, wide), refused("revoked"))
    c.admit(c.message(RUOLAN, narrow), admitted())

    c = s.case("a grant supersedes one that has not been seen")
    old = c.grant()
    c.admit(c.message(RUOLAN, c.grant(supersedes=c.revocation(YILAN, old[0]))), admitted())
    c.admit(c.message(RUOLAN, old), refused("revoked"))

    c = s.case("an outsider's grant supersedes nothing")
    old = c.grant()
    c.admit(c.message(A1, c.grant(SECOND, A1, supersedes=c.revocation(SECOND, old[0]))), admitted())
    c.admit(c.message(RUOLAN, old), admitted())

    c = s.case("supersedes is a revocation by the grant's own issuer")
    old = c.grant()
    for claim in (old[0], c.revocation(RUOLAN, old[0])):
        c.admit(c.message(RUOLAN, c.grant(supersedes=claim)), refused("malformed"))
    c.admit(c.message(RUOLAN, old), admitted())
