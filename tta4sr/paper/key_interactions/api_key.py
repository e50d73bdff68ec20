"""Which API key an endpoint gets."""

import os
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from tta4sr.errors import InputError

OPENAI_KEY, OWN_KEY = "OPENAI_API_KEY", "TTA4SR_ENDPOINT_KEY"


def key_variable(endpoint: str) -> str:
    """OpenAI's key goes only where their own client would send it, and never in the clear."""
    home = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com"
    is_private = urlsplit(endpoint).scheme == "https" or is_loopback(endpoint)
    with suppress(ValueError):
        if is_private and _origin(endpoint) == _origin(home):
            return OPENAI_KEY
    return OWN_KEY


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip() or "none"  # the client insists on one
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has; set it again")
    return key


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
