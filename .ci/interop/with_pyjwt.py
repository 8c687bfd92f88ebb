"""PyJWT signs what `csb` must judge, and verifies what `csb` signs. Run in an empty directory."""

import base64
import hashlib
import json
import secrets
import subprocess
import time
from pathlib import Path
from typing import Any

import base58
import jwt
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
)

Json = dict[str, Any]

CASES = json.loads(Path(__file__).with_name("cases.json").read_text("utf-8"))
EXTENSION = "urn:csb:delegation:v0.9"
EXECUTOR = "did:csb:home:agent:exec"
ED25519_MULTICODEC = b"\xed\x01"


def csb(home: str, *args: str, stdin: str = "", status: int = 0) -> Json:
    command = ["csb", "--home", home, "--json", *args]
    run = subprocess.run(command, input=stdin.encode(), capture_output=True, check=False)
    assert run.returncode == status, run
    printed: Json = json.loads(run.stdout)
    return printed


def init(home: str, did: str) -> Json:
    csb(home, "init", did)
    # A busy machine can take over 5 s from signing to admitting.
    Path(home, "config.toml").write_text('tokens.clock_tolerance = "5m"')
    return csb(home, "did")


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


class Principal:
    """Someone whose key only PyJWT has."""

    def __init__(self, did: str) -> None:
        self.did, self.key = did, Ed25519PrivateKey.generate()

    def document(self) -> Json:
        raw = ED25519_MULTICODEC + self.key.public_key().public_bytes_raw()
        method = {
            "id": f"{self.did}#py",
            "type": "Ed25519VerificationKey2020",
            "controller": self.did,
            "publicKeyMultibase": "z" + base58.b58encode(raw).decode(),
        }
        return {"id": self.did, "verificationMethod": [method], "assertionMethod": [method["id"]]}

    def sign(self, use: str, **claims: object) -> str:
        own = {"csb_use": use, "iss": self.did, "iat": int(time.time())}
        return jwt.encode(own | claims, self.key, "EdDSA", {"kid": "py"})

    def authorise(self, use: str, **claims: object) -> str:
        usual = {
            "aud": EXECUTOR,
            "exp": int(time.time()) + 600,
            "nonce": secrets.token_urlsafe(32),
            "scope": ["文档"],
            "level": "execute",
        }
        return self.sign(use, **(usual | claims))


def csb_judges_what_pyjwt_signs() -> None:
    origin = Principal("did:csb:home:origin:py")
    holder, helper = Principal("did:csb:home:agent:py1"), Principal("did:csb:home:agent:py2")
    init("judge", EXECUTOR)
    csb("judge", "pin", "-", stdin=json.dumps(origin.document()))
    for agent in holder, helper:
        endorsed = origin.sign("endorsed_document", sub=agent.did, document=agent.document())
        csb("judge", "import", "-", stdin=endorsed)

    expiry = int(time.time()) + 3600
    terms = {"grantor": origin.did, "domain": "did:csb:home", "exp": expiry}
    root = origin.authorise("grant", sub=holder.did, delegation_id="a", can_delegate=True, **terms)

    def child(**changes: object) -> str:
        link = {"sub": helper.did, "delegation_id": "b", "parent": digest(root.encode())}
        return holder.authorise("grant", **(terms | link | changes))

    chain = [root, child(grantee="阿轩 🔧")]

    def request(parts: list[Json], grants: list[str] = chain, **changes: object) -> str:
        claims = {
            "sub": helper.did,
            "delegation_id": "b",
            "jti": secrets.token_hex(),
            "msg_hash": digest(rfc8785.dumps(parts)),
        }
        token = helper.authorise("invocation", **(claims | changes))
        metadata = {EXTENSION: {"grants": grants, "token": token}}
        message = {"messageId": "m", "role": "ROLE_USER", "parts": parts, "metadata": metadata}
        params = {"message": message}
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})

    def expect(code: str | None, body: str) -> None:
        verdict = csb("judge", "admit", "-", stdin=body, status=1 if code else 0)
        assert verdict["code"] == code, verdict

    for text in CASES["texts"]:
        expect(None, request([{"text": text}, {"data": CASES["data"]}]))
    go: list[Json] = [{"text": "go"}]
    once = request(go)
    expect("message_altered", once.replace('"go"', '"no"'))
    expect(None, once)
    expect("replayed", once)
    expect("wrong_audience", request(go, aud="did:csb:home:agent:other"))
    expect("clock_skew", request(go, iat=int(time.time()) - 1000))
    expect("bad_signature", request(go, iss=holder.did, sub=holder.did))
    expect("scope_violation", request(go, scope=["文档", "账单"]))
    expect("broken_chain", request(go, [root, child(scope=["*"])]))
    expect("broken_chain", request(go, [root, child(parent=digest(b"another"))]))
    revocation = origin.sign("revocation", delegation_id="a", delegation_iss=origin.did)
    csb("judge", "import", "-", stdin=revocation)
    expect("revoked", request(go))


def public_key(multibase: str) -> Ed25519PublicKey:
    raw = base58.b58decode(multibase.removeprefix("z"))
    assert raw.startswith(ED25519_MULTICODEC)
    return Ed25519PublicKey.from_public_bytes(raw[2:])


def key_of(document: Json, kid: str) -> Ed25519PublicKey:
    name = f"{document['id']}#{kid}"
    assert name in document["assertionMethod"]
    (method,) = (one for one in document["verificationMethod"] if one["id"] == name)
    return public_key(method["publicKeyMultibase"])


def verify(token: str, use: str, document: Json, audience: str | None = None) -> Json:
    key = key_of(document, jwt.get_unverified_header(token)["kid"])
    claims = jwt.decode(token, key, ["EdDSA"], audience=audience, issuer=document["id"], leeway=5)
    assert claims["csb_use"] == use, claims
    return claims


def pyjwt_verifies_what_csb_signs() -> None:
    origin = init("origin", "did:csb:home:origin:o")
    holder, helper = init("holder", "did:csb:home:agent:a"), init("helper", "did:csb:home:agent:b")
    executor = init("exec", EXECUTOR)
    for document in origin, holder, helper:
        csb("exec", "pin", "-", stdin=json.dumps(document))
    csb("helper", "pin", "-", stdin=json.dumps(executor))

    scope, piped = ("--scope", "文档"), ("--chain", "-")
    (root,) = csb("origin", "grant", holder["id"], *scope, "--can-delegate")["grants"]
    _, child = csb("holder", "delegate", helper["id"], *scope, *piped, stdin=root)["grants"]
    granted = verify(root, "grant", origin, "did:csb:home")
    assert (granted["sub"], granted["scope"]) == (holder["id"], ["文档"])
    assert verify(child, "grant", holder, "did:csb:home")["parent"] == digest(root.encode())

    for text in CASES["texts"]:
        options = (*scope, *piped, "--data", json.dumps(CASES["data"]))
        request = csb("helper", "instruct", EXECUTOR, text, *options, stdin=f"{root}\n{child}")
        message = request["params"]["message"]
        invoked = verify(message["metadata"][EXTENSION]["token"], "invocation", helper, EXECUTOR)
        for parts in message["parts"], [{"text": text}, {"data": CASES["data"]}]:
            assert invoked["msg_hash"] == digest(rfc8785.dumps(parts))
        # Written out again by Python, with its own escapes and spelling of numbers.
        side = csb("exec", "admit", "-", stdin=json.dumps(request))["instruction_id"]

    csb("exec", "finish", side, "--output", "-", stdin="完成")
    result = csb("exec", "result", side)["token"]
    reported = verify(result, "result", executor, helper["id"])
    assert reported["msg_hash"] == invoked["msg_hash"]
    assert reported["output_hash"] == digest("完成".encode())
    csb("helper", "import", "-", stdin=result)
    receipt = verify(csb("helper", "receipt", side)["token"], "receipt", helper, EXECUTOR)
    assert receipt["msg_hash"] == invoked["msg_hash"]

    choice = ("conflict_" + "0" * 32, side, "--at", EXECUTOR)
    verify(csb("holder", "conflict", "vote", *choice)["token"], "ballot", holder, EXECUTOR)
    verify(csb("origin", "conflict", "decide", *choice)["token"], "decision", origin, EXECUTOR)
    confirmed = csb("origin", "domain", "confirm", "did:csb:away", "文档", "docs")["token"]
    assert verify(confirmed, "mapping_decision", origin)["source_scope"] == "文档"
    endorsed = csb("origin", "endorse", "-", stdin=json.dumps(holder))["token"]
    assert verify(endorsed, "endorsed_document", origin)["document"] == holder
    revoked = verify(csb("origin", "revoke", *piped, stdin=root)["token"], "revocation", origin)
    assert revoked["delegation_id"] == granted["delegation_id"]
    verify(csb("exec", "audit", "checkpoint")["token"], "checkpoint", executor)
    verify(csb("exec", "token")["token"], "request", executor, EXECUTOR)

    declaration = csb("origin", "domain", "declare", "did:csb:away")["trust_declaration"]
    signature = declaration.pop("signature")
    signer = key_of(origin, signature["key_id"])
    signer.verify(base64.b64decode(signature["value"]), rfc8785.dumps(declaration))

    announced = verify(csb("origin", "key", "rotate")["token"], "key_announcement", origin)
    rotated = csb("origin", "did")
    verify(announced["proof"], "key_proof", rotated)
    new_kid = jwt.get_unverified_header(announced["proof"])["kid"]
    assert key_of(rotated, new_kid) == public_key(announced["new_key"])
    ended = csb("origin", "key", "revoke", signature["key_id"])["token"]
    assert public_key(verify(ended, "key_revocation", rotated)["key"]) == signer


if __name__ == "__main__":
    csb_judges_what_pyjwt_signs()
    pyjwt_verifies_what_csb_signs()
    print(f"PyJWT {jwt.__version__} and csb agree in both directions")
