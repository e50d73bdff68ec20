"""Takes user ids and users' events out of the files that go to MLflow, which more people can read.

The files of every release are handled, since `tta4sr log` takes old folders too.
"""

import re
from typing import Any

_PRIVATE_FIELDS = "examples", "drop_user"
_NAMES_A_USER = "--drop-user"  # in a command, or as the remedy of a warning
_LEFT_OUT = "Left out of MLflow, since it is about one user. The run's own folder has it."
_EXAMPLE = re.compile(r'<div class="lists">.*?\n</div>', re.DOTALL)
_PASSAGE = re.compile(r"<(pre|p|li)\b.*?</\1>", re.DOTALL)


def redacted_manifest(value: Any) -> Any:
    """A metrics.json or model.json, or any part of one."""
    if isinstance(value, dict):
        return {
            key: [] if key in _PRIVATE_FIELDS else redacted_manifest(one)
            for key, one in value.items()
        }
    if isinstance(value, list):
        return list(map(redacted_manifest, value))
    return _LEFT_OUT if isinstance(value, str) and _NAMES_A_USER in value else value


def redacted_report(html: str) -> str:
    """Edits the page, since today's template cannot render the metrics of an older release."""

    def passage(found: re.Match[str]) -> str:
        return f"<{found[1]}>{_LEFT_OUT}</{found[1]}>" if _NAMES_A_USER in found[0] else found[0]

    return _PASSAGE.sub(passage, _EXAMPLE.sub(f'<p class="note">{_LEFT_OUT}</p>', html))
