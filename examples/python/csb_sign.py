"""Signs A2A messages for a CSB executor, with PyJWT. Copy this file."""

import base64
import hashlib
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import jwt
import rfc8785
from a2a.types import Message
from cryptography.hazmat.primitives import serialization
from google.protobuf.json_format import MessageToDict

EXTENSION = "urn:csb:delegation:v0.9"
VERDICT = f"{EXTENSION}:verdict"


class Signer:
    """A holder: its `csb did` document, its PEM key, and what `csb grant` gave it."""

    def __init__(self, document: Path, key: Path, chain: Path) -> None:
        parsed = json.loads(document.read_bytes())
        self._did: str = parsed["id"]
        self._key = key.read_bytes()
        self._kid = _kid(self._key, parsed["assertionMethod"])
        # Its endorsement and key announcements, which the executor may lack.
        self._documents: list[str] = parsed.get("csbStatements", [])
        self._grants = chain.read_text(encoding="utf-8-sig").split()

    def sign(
        self,
        message: Message,
        executor: str,
        scope: Sequence[str],
        level: str = "execute",
        instruction: Mapping[str, object] | None = None,
    ) -> Message:
        """Adds the authority to `message`, which must then arrive within 5 seconds.

        To retry, sign the same message again: its id keeps it from running twice.
        """
        grant = jwt.decode(self._grants[-1], options={"verify_signature": False})
        parts = [MessageToDict(part) for part in message.parts]
        parts = [{k: v for k, v in p.items() if v or k != "metadata"} for p in parts]
        digest = hashlib.sha256(rfc8785.dumps(parts)).digest()
        now = int(time.time())
        claims = {
            "csb_use": "invocation",
            "iss": self._did,
            "sub": self._did,
            "aud": executor,
            "iat": now,
            "exp": now + 600,
            "nonce": secrets.token_urlsafe(32),
            "scope": list(scope),
            "level": level,
            "delegation_id": grant["delegation_id"],
            "delegation_iss": grant["iss"],
            "jti": message.message_id,
            "msg_hash": base64.urlsafe_b64encode(digest).rstrip(b"=").decode(),
            # Signed even when empty, so that nobody on the way can add one.
            "task_id": message.task_id,
            "context_id": message.context_id,
            **({"instruction": dict(instruction)} if instruction else {}),
        }
        token = jwt.encode(claims, self._key, "EdDSA", headers={"kid": self._kid})
        authority = {
            "grants": self._grants,
            "documents": self._documents,
            "token": token,
        }
        message.metadata.update({EXTENSION: authority})
        if EXTENSION not in message.extensions:
            message.extensions.append(EXTENSION)
        return message


def _kid(pem: bytes, methods: Sequence[str]) -> str:
    """The name of a key among a document's. csb starts it with the key's hash."""
    public = serialization.load_pem_private_key(pem, None).public_key()
    raw = public.public_bytes(
        serialization.Encoding.Raw, serialization.PublicFormat.Raw
    )
    for kid in (method.rpartition("#")[2] for method in methods):
        if kid.startswith(hashlib.sha256(raw).hexdigest()[:8]):
            return kid
    raise ValueError("the document does not list this key; save `csb did` again")
