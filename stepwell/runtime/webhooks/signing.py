"""The signature of Standard Webhooks (standardwebhooks.com)."""

import base64
import hmac
from collections.abc import Iterable


def signed_headers(webhook_id: str, at: int, body: bytes, keys: Iterable[bytes]) -> dict[str, str]:
    """One signature for each key, so that a receiver may know the old secret or the new."""
    content = f"{webhook_id}.{at}.".encode() + body
    digests = (base64.b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "webhook-id": webhook_id,
        "webhook-timestamp": str(at),
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }
