"""The cast, and the encodings that they sign. None of it comes from csb's own code."""

import base64
import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any, Self

import base58
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

Json = dict[str, Any]


def b64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def unb64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def digest(data: bytes) -> str:
    return b64(hashlib.sha256(data).digest())


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def present(members: Json) -> Json:
    """Lets a case drop a default member by setting it to None."""
    return {name: value for name, value in members.items() if value is not None}


def claims_of(token: str) -> Json:
    claims: Json = json.loads(unb64(token.split(".")[1]))
    return claims


@dataclass(frozen=True)
class Principal:
    did: str
    seed_byte: int
    sequence: int = 1

    @property
    def seed(self) -> bytes:
        return bytes([self.seed_byte]) * 32

    @property
    def domain(self) -> str:
        return self.did.rsplit(":", 2)[0]

    @property
    def public(self) -> bytes:
        return Ed25519PrivateKey.from_private_bytes(self.seed).public_key().public_bytes_raw()

    @property
    def kid(self) -> str:
        return f"{hashlib.sha256(self.public).hexdigest()[:8]}_{self.sequence:03}"

    @property
    def multibase(self) -> str:
        return "z" + base58.b58encode(b"\xed\x01" + self.public).decode()

    def rotated(self) -> Self:
        return replace(self, seed_byte=self.seed_byte + 0x80, sequence=self.sequence + 1)

    def document(self, **members: object) -> Json:
        method = f"{self.did}#{self.kid}"
        return {
            "@context": "https://www.w3.org/ns/did/v1",
            "id": self.did,
            "verificationMethod": [
                {
                    "id": method,
                    "type": "Ed25519VerificationKey2020",
                    "controller": self.did,
                    "publicKeyMultibase": self.multibase,
                }
            ],
            "assertionMethod": [method],
            **members,
        }

    def sign(self, data: bytes) -> bytes:
        return Ed25519PrivateKey.from_private_bytes(self.seed).sign(data)

    def jws(self, claims: Json | str, header: Json | None = None) -> str:
        """Claims that are given as text are signed as they are spelt."""
        header = present({"alg": "EdDSA", "typ": "JWT", "kid": self.kid, **(header or {})})
        payload = claims if isinstance(claims, str) else compact(present(claims))
        signed = f"{b64(compact(header).encode())}.{b64(payload.encode())}"
        return f"{signed}.{b64(self.sign(signed.encode()))}"

    def declaration(
        self, trusted: list[Json], issued_at: int, domain: str | None = None, **members: object
    ) -> Json:
        body: Json = {
            "from_domain": domain or self.domain,
            "from_agent": "若兰 🌸",
            "trust_anchor": self.did,
            "issued_at": issued_at,
            "trusted_domains": trusted,
            **members,
        }
        value = base64.b64encode(self.sign(rfc8785.dumps(body))).decode()
        signature = {"algorithm": "Ed25519", "value": value, "key_id": self.kid}
        return {"trust_declaration": {**body, "signature": signature}}


HOME, AWAY, FAR = "did:csb:home", "did:csb:away", "did:csb:far"
THIRD, FOURTH = "did:csb:third", "did:csb:fourth"
EXECUTOR = f"{HOME}:agent:exec"

YILAN = Principal(f"{HOME}:origin:yilan", 1)
RUOLAN = Principal(f"{HOME}:agent:ruolan", 2)
AXUAN = Principal(f"{HOME}:agent:axuan", 3)
OWNER = Principal(f"{AWAY}:origin:owner", 4)
MINGDE = Principal(f"{AWAY}:agent:mingde", 5)
SECOND = Principal(f"{HOME}:origin:second", 6)
A1, A2, A3 = (Principal(f"{HOME}:agent:a{n}", 6 + n) for n in (1, 2, 3))
FAR_OWNER = Principal(f"{FAR}:origin:owner", 10)
FAR_AGENT = Principal(f"{FAR}:agent:agent", 11)
THIRD_OWNER = Principal(f"{THIRD}:origin:owner", 12)
THIRD_AGENT = Principal(f"{THIRD}:agent:agent", 13)
FOURTH_OWNER = Principal(f"{FOURTH}:origin:owner", 14)
FOURTH_AGENT = Principal(f"{FOURTH}:agent:agent", 15)
MOQIU = Principal(f"{HOME}:agent:%E5%A2%A8%E4%B8%98", 16)
STRANGER = Principal(f"{HOME}:agent:stranger", 17)

CAST = [YILAN, RUOLAN, AXUAN, OWNER, MINGDE, SECOND, A1, A2, A3, FAR_OWNER, FAR_AGENT]
CAST += [THIRD_OWNER, THIRD_AGENT, FOURTH_OWNER, FOURTH_AGENT, MOQIU, STRANGER]
