"""Secrets and signatures, as Standard Webhooks specifies them."""

import base64
import hmac
import secrets
from collections.abc import Iterable

PREFIX = "whsec_"


def new_secret() -> str:
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signed_headers(signers: Iterable[str], message_id: str, timestamp: int, body: str) -> dict[str, str]:
    """`signers` are secrets, and each adds a signature."""
    content = f"{message_id}.{timestamp}.{body}".encode()
    digests = (hmac.digest(base64.b64decode(one.removeprefix(PREFIX)), content, "sha256") for one in signers)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests),
    }
