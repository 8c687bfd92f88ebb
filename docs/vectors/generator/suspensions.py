"""An Origin stops a principal, and lets it go on."""

from case import DAY, Case, Suite, admitted, refused
from signing import AXUAN, EXECUTOR, OWNER, RUOLAN, SECOND, YILAN, Principal, digest


def suspension(c: Case, origin: Principal = YILAN, sub: str = RUOLAN.did, **more: object) -> str:
    return c.statement(origin, "suspension", sub=sub, **more)


def resumption(c: Case, origin: Principal, *lifted: str, sub: str = RUOLAN.did) -> str:
    hashes = [digest(token.encode()) for token in lifted]
    return c.statement(origin, "resumption", sub=sub, suspensions=hashes)


def suite() -> Suite:
    s = Suite("Suspensions and resumptions.", [YILAN, SECOND, RUOLAN, AXUAN, OWNER])

    c = s.case("a suspension stops a sender, and every chain that it is a link of")
    root = c.grant(can_delegate=True)
    child = c.grant(RUOLAN, AXUAN, root)
    c.admit(c.message(RUOLAN, root), admitted(), "running")
    stop = suspension(c)
    c.take(stop)
    c.take(stop)
    c.recheck("running", refused("revoked"))
    c.admit(c.message(RUOLAN, root), refused("revoked"))
    c.admit(c.message(AXUAN, child), refused("revoked"))
    c.admit(c.message(AXUAN, c.grant(YILAN, AXUAN)), admitted())
    c.take(resumption(c, SECOND, stop))
    c.admit(c.message(AXUAN, child), admitted())
    c.recheck("running", refused("revoked"))

    c = s.case("a resumption may come first, and lifts only what it names")
    first, second = suspension(c, jti="1"), suspension(c, jti="2")
    c.take(resumption(c, YILAN, first))
    c.take(first)
    c.admit(c.message(RUOLAN, c.grant()), admitted())
    c.take(second)
    c.take(resumption(c, YILAN, second, sub=AXUAN.did))
    c.admit(c.message(RUOLAN, c.grant()), refused("revoked"))

    c = s.case("only another Origin of its domain suspends or resumes a principal")
    for signer, subject in [(AXUAN, RUOLAN), (OWNER, RUOLAN), (YILAN, YILAN)]:
        c.take(suspension(c, signer, subject.did), "untrusted_root")
    stop = suspension(c, YILAN, SECOND.did)
    c.take(stop)
    c.take(resumption(c, SECOND, stop, sub=SECOND.did), "untrusted_root")
    c.take(resumption(c, YILAN, sub=SECOND.did), "malformed")
    c.admit(c.message(SECOND), refused("revoked"))

    c = s.case("a suspension counts at any date, and across a restart")
    c.take(suspension(c, iat=c.now + 400 * DAY))
    c.step("restart")
    c.admit(c.message(RUOLAN, c.grant()), refused("revoked"))

    c = s.case("a resumption falls with a revoked key, and a suspension does not")
    stop = suspension(c, SECOND)
    c.take(stop)
    c.take(resumption(c, SECOND, stop))
    c.take(c.statement(YILAN, "key_revocation", sub=SECOND.did, key=SECOND.multibase))
    c.admit(c.message(RUOLAN, c.grant()), refused("revoked"))
    c.take(resumption(c, YILAN, stop))
    c.admit(c.message(RUOLAN, c.grant()), admitted())

    c = s.case("a suspended executor runs nothing")
    c.take(suspension(c, sub=EXECUTOR))
    c.admit(c.message(YILAN), refused("revoked"))
    return s
