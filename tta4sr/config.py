"""Reads YAML config files. Scalars stay text, so that each option can convert its own value."""

from typing import Any

import yaml

from tta4sr import limits, storage
from tta4sr.errors import InputError

_UNSET = ("", "~", "null")


class _TextLoader(yaml.BaseLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is repeated", key.start_mark)
            seen.add(key.value)
        return {key: None if value in _UNSET else value for key, value in mapping.items()}


def read_yaml(location: str) -> dict[str, Any]:
    text = storage.read_bytes(storage.resolve_input(location), limits.CONFIG_BYTES + 1)
    if len(text) > limits.CONFIG_BYTES:
        raise InputError(f"{location} is larger than the limit of {limits.CONFIG_BYTES:,} bytes")
    try:
        content = yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{location}, line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{location} is not UTF-8 text; save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{location} is nested too deeply") from error
    if content is not None and not isinstance(content, dict):
        raise InputError(f"{location} must hold `key: value` lines")
    return content or {}
