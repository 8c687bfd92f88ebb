"""Signs A2A messages for a CSB executor, with PyJWT. Copy this file."""

import base64
import hashlib
import json
import secrets
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jwt
import rfc8785
from a2a.client import ClientCallContext, ClientCallInterceptor
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.client.service_parameters import with_a2a_extensions
from a2a.types import Message
from cryptography.hazmat.primitives import serialization
from google.protobuf.json_format import MessageToDict

EXTENSION = "urn:csb:delegation:v0.9"
VERDICT = f"{EXTENSION}:verdict"

_NAME_THE_VERSION = (
    "signed for A2A 1.0. Over 0.3 the SDK changes a part of this message, which is "
    'then refused as message_altered. Pass a2a="1.0" or a2a="0.3" to sign().'
)


class Signer:
    """A holder: its `csb did` document, its PEM key, and what `csb grant` gave it.

    `csb did --chain FILE` adds the statements on that chain's other signers, such as
    a renewer.
    """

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
        *,
        a2a: str | None = None,
        caused_by: str | None = None,
    ) -> Message:
        """Adds the authority to `message`, which must then arrive within 5 seconds.

        To retry, sign the same message again: its id keeps it from running twice.
        `a2a` is the version that it goes over, since 0.3 changes some parts.
        `caused_by` is the id of the instruction that the sender is carrying out.
        """
        grant = jwt.decode(self._grants[-1], options={"verify_signature": False})
        parts = [MessageToDict(part) for part in message.parts]
        parts = [{k: v for k, v in p.items() if v or k != "metadata"} for p in parts]
        old_parts = [_over_0_3(part) for part in parts]
        if a2a and a2a.startswith("0."):
            parts = old_parts
        elif not a2a and parts != old_parts:
            warnings.warn(_NAME_THE_VERSION, stacklevel=2)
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
            **({"caused_by": caused_by} if caused_by else {}),
        }
        authority = {
            "grants": self._grants,
            "documents": self._documents,
            "token": self._token(claims),
        }
        message.metadata.update({EXTENSION: authority})
        if EXTENSION not in message.extensions:
            message.extensions.append(EXTENSION)
        return message

    def headers(self, executor: str) -> dict[str, str]:
        """What reading, subscribing to or cancelling a task needs. Good for 60 s."""
        now = int(time.time())
        claims = {"csb_use": "request", "iss": self._did, "aud": executor}
        token = self._token({**claims, "iat": now, "exp": now + 60})
        return {"CSB-Authorization": f"Bearer {token}", "A2A-Extensions": EXTENSION}

    def interceptor(self, executor: str) -> ClientCallInterceptor:
        """Adds fresh `headers` to each call: `create_client(interceptors=[...])`."""
        return _Headers(self, executor)

    def _token(self, claims: dict[str, Any]) -> str:
        return jwt.encode(claims, self._key, "EdDSA", headers={"kid": self._kid})


class _Headers(ClientCallInterceptor):
    def __init__(self, signer: Signer, executor: str) -> None:
        self._signer, self._executor = signer, executor

    async def before(self, args: BeforeArgs) -> None:
        context = args.context or ClientCallContext()
        headers = self._signer.headers(self._executor)
        headers.update(context.service_parameters or {})
        with_a2a_extensions([EXTENSION])(headers)
        args.context = context.model_copy(update={"service_parameters": headers})

    async def after(self, args: AfterArgs) -> None:
        pass


def _over_0_3(part: dict[str, Any]) -> dict[str, Any]:
    """What the SDK sends over 0.3: only files are labelled, and data is an object."""
    if "text" in part or "data" in part:
        part = {k: v for k, v in part.items() if k not in ("filename", "mediaType")}
    if not isinstance(part.get("data", {}), dict):
        metadata = {**part.get("metadata", {}), "data_part_compat": True}
        part = {"data": {"value": part["data"]}, "metadata": metadata}
    return part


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
