"""A case is a list of steps. Each expected verdict is stated by whoever writes the case."""

import re
from collections.abc import Sequence

import rfc8785

from signing import (
    CAST,
    EXECUTOR,
    HOME,
    RUOLAN,
    YILAN,
    Json,
    Principal,
    claims_of,
    compact,
    digest,
    present,
)

START = 1_800_000_000
DAY = 86_400
EXTENSION = "urn:csb:delegation:v0.9"
PARTS: list[Json] = [{"text": "请更新协议 🌸"}]


def admitted(level: str = "execute", scope: Sequence[str] = ("docs",), **more: object) -> Json:
    local = {"cross_domain": False, "sandbox": None}
    status = "noted" if level == "inform" else "admitted"
    return {"status": status, "code": None, "level": level, "scope": scope, **local, **more}


def refused(code: str) -> Json:
    return {"status": "refused", "code": code, "level": "inform"}


def duplicate(first_status: str) -> Json:
    return {"status": "duplicate", "level": "inform", "first_status": first_status}


PENDING: Json = {"status": "pending", "level": "inform"}
ALLOWED: Json = {"status": "admitted"}
VIOLATION = refused("constraint_violation")


def awaiting(*awaits: str) -> Json:
    return {**PENDING, "awaits": awaits}


def ask(action: str = "run", resource: str = "shop", **args: object) -> Json:
    return {"resource": resource, "action": action, "args": args}


def request(token: str, grants: Sequence[str] = (), parts: object = PARTS, **more: object) -> Json:
    """An A2A 1.0 send. `more` goes into the authority object."""
    authority = present({"grants": list(grants) or None, "token": token, **more})
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": parts}
    return rpc("SendMessage", {"message": {**message, "metadata": {EXTENSION: authority}}})


def rpc(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class Case:
    def __init__(self, name: str, settings: Json) -> None:
        self.steps: list[Json] = []
        self.json = present({"name": name, "settings": settings or None, "steps": self.steps})
        self.now = START
        self._serial = 0

    def _next(self) -> int:
        self._serial += 1
        return self._serial

    def _common(self, kind: str, signer: Principal, life: int) -> Json:
        return {
            "csb_use": kind,
            "iss": signer.did,
            "iat": self.now,
            "exp": self.now + life,
            "nonce": digest(str(self._next()).encode()),
            "scope": ["docs"],
            "level": "execute",
        }

    def grant(
        self,
        issuer: Principal = YILAN,
        holder: Principal = RUOLAN,
        under: Sequence[str] = (),
        **claims: object,
    ) -> list[str]:
        """The chain `under`, with one more grant."""
        body = self._common("grant", issuer, DAY)
        body |= {"sub": holder.did, "aud": HOME, "delegation_id": f"del_{self._serial}"}
        body |= {"grantor": issuer.did, "domain": issuer.domain}
        if under:
            parent = claims_of(under[-1])
            body |= {name: parent[name] for name in ("grantor", "domain", "exp")}
            body["parent"] = digest(under[-1].encode())
        return [*under, issuer.jws(body | claims)]

    def claims(self, sender: Principal = YILAN, grants: Sequence[str] = (), **more: object) -> Json:
        """The claims of an invocation of `PARTS`."""
        body = self._common("invocation", sender, 600)
        body |= {"sub": sender.did, "aud": EXECUTOR, "jti": f"job-{self._serial}"}
        body["msg_hash"] = digest(rfc8785.dumps(PARTS))
        if grants:
            body["delegation_id"] = claims_of(grants[-1]).get("delegation_id", "none")
        return present(body | more)

    def token(self, sender: Principal = YILAN, grants: Sequence[str] = (), **more: object) -> str:
        return sender.jws(self.claims(sender, grants, **more))

    def message(
        self, sender: Principal = YILAN, grants: Sequence[str] = (), **claims: object
    ) -> Json:
        return request(self.token(sender, grants, **claims), grants)

    def statement(self, signer: Principal, kind: str, **claims: object) -> str:
        return signer.jws({"csb_use": kind, "iss": signer.did, "iat": self.now, **claims})

    def revocation(self, signer: Principal, grant: str, **more: object) -> str:
        claims = claims_of(grant)
        names = {"delegation_id": claims["delegation_id"], "delegation_iss": claims["iss"]}
        return self.statement(signer, "revocation", **(names | more))

    def step(self, do: str, **members: object) -> None:
        self.steps.append({"do": do, **present(members)})

    def clock(self, seconds_after_start: int) -> None:
        self.now = START + seconds_after_start
        self.step("clock", now=self.now * 1000)

    def take(self, content: str | Json, outcome: str = "accepted") -> None:
        self.step("import", content=content, outcome=outcome)

    def admit(
        self, message: Json | str, expect: Json, label: str | None = None, **more: object
    ) -> None:
        """A message that is given as text arrives as it is spelt."""
        body = {"text": _pieces(message)} if isinstance(message, str) else {"request": message}
        self.step("admit", label=label, **more, **body, expect=expect)

    def recheck(self, label: str, expect: Json, **more: object) -> None:
        self.step("recheck", of=label, expect=expect, **more)

    def use(self, grants: Sequence[str], valid: bool = True) -> None:
        """Sets the chain of the `instruct` steps that follow."""
        holder = next(known for known in CAST if known.did == claims_of(grants[-1])["sub"])
        claims = self.claims(holder, grants, iat=None, exp=None, nonce=None, jti=None)
        claims["delegation_iss"] = claims_of(grants[-1])["iss"]
        self.step("chain", valid=None if valid else False, grants=grants, claims=claims)

    def instruct(self, instruction: Json, expect: Json, **more: object) -> None:
        """The runner signs this one, so that a long table of values stays short and legible."""
        self.step("instruct", instruction=instruction, expect=expect, **more)


class Suite:
    def __init__(self, about: str, pinned: Sequence[Principal]) -> None:
        self._cases: list[Json] = []
        self.json = {
            "version": 1,
            "about": about,
            "pinned": [principal.did for principal in pinned],
            "cases": self._cases,
        }

    def case(self, name: str, **settings: object) -> Case:
        assert all(case["name"] != name for case in self._cases), name
        case = Case(name, settings)
        self._cases.append(case.json)
        return case


def respelt(message: Json, old: str, new: str) -> str:
    text = compact(message)
    assert text.count(old) == 1, old
    return text.replace(old, new)


def _pieces(text: str) -> list[str | Json]:
    """Describes long runs, so that a message of megabytes takes a few lines."""
    pieces: list[str | Json] = []
    end = 0
    for run in re.finditer(r"(.{1,4}?)\1{100,}", text):
        pieces += [text[end : run.start()], {"repeat": run[1], "times": len(run[0]) // len(run[1])}]
        end = run.end()
    return [piece for piece in [*pieces, text[end:]] if piece]
