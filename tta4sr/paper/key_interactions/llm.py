"""Which language model to ask, whether it can be asked, and which API key its endpoint gets."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from ipaddress import ip_address
from urllib.parse import urlsplit

from tta4sr import storage
from tta4sr.errors import InputError

OPENAI_KEY, OWN_KEY = "OPENAI_API_KEY", "TTA4SR_ENDPOINT_KEY"


@dataclass(frozen=True)
class Llm:
    """Which language model to ask, and how. Workers read the API key from their environment."""

    name: str = field(metadata={"is_location": False})  # though servers name models by their path
    endpoint: str | None = None  # None for a local model
    title_length: int = 100
    max_tokens: int | None = None
    timeout: float = 60
    retries: int = 3
    concurrency: int = 4


def check_llm(llm: str | None, endpoint: str | None) -> None:
    if endpoint is not None:
        if not llm:
            raise InputError("--endpoint needs --llm, the model's name on that server")
        _check_endpoint(endpoint)
    elif llm and storage.is_s3(llm):
        raise InputError("a local --llm cannot be on S3; give a Hugging Face name, or a folder")
    elif llm and not find_spec("transformers"):
        raise InputError("a local --llm needs `pip install '.[llm]'`; or give --endpoint")


def _check_endpoint(endpoint: str) -> None:
    """The messages leave the URL out, since it may hold a secret."""
    if "@" in endpoint or "?" in endpoint:
        raise InputError(f"--endpoint must hold no password or query; put the key in {OWN_KEY}")
    try:
        url = urlsplit(endpoint)
        is_url = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_url = False
    if not is_url or not endpoint.isprintable():
        raise InputError("--endpoint must be a base URL, such as http://127.0.0.1:8000/v1")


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
