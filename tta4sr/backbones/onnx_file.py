"""Reads an ONNX file as one self-contained graph that can reach no other file and no library."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tta4sr import limits
from tta4sr.errors import InputError

_BUILT_IN = "", "ai.onnx", "ai.onnx.ml", "com.microsoft"  # the domains that ONNX Runtime has itself
_OPENS_FILES = "EPContext", "Snpe"
NEEDS_EXTRA = "an ONNX model needs ONNX Runtime; run pip install onnx onnxruntime"


def read_graph(path: str, shown: str, with_external_weights: bool = False) -> Any:
    """`shown` names the file in messages. External weights must lie in the file's own folder."""
    try:
        import onnx
    except ImportError as error:
        raise InputError(NEEDS_EXTRA) from error
    _check_size(size := Path(path).stat().st_size, shown)
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except Exception as error:  # protobuf's errors differ between its implementations
        raise InputError(f"{shown} is damaged, or no ONNX file; export it again") from error
    if not model.graph.node:
        raise InputError(f"{shown} holds no ONNX graph; export it again")
    own_functions = {(function.domain, function.name) for function in model.functions}
    external = []
    for part in _parts(model):
        if isinstance(part, onnx.NodeProto) and (part.domain, part.op_type) not in own_functions:
            if part.domain not in _BUILT_IN or part.op_type in _OPENS_FILES:
                raise InputError(
                    f"{shown} uses the custom operator {f'{part.domain}.{part.op_type}'!r:.80}, "
                    "and no library is loaded for a model; export it with standard operators"
                )
        elif isinstance(part, onnx.TensorProto) and part.data_location == part.EXTERNAL:
            external.append(part)
    if external and not with_external_weights:
        raise InputError(f"{shown} takes weights from another file; import the model again")
    for tensor in external:
        name = {entry.key: entry.value for entry in tensor.external_data}.get("location")
        try:  # onnx refuses a path or a link that leaves the folder
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(Path(path).parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(
                f"{shown} takes weights from {name!r:.80}, which must be a whole file in its own "
                "local folder, and no link; put it there"
            ) from error
        _check_size(size := size + len(tensor.raw_data), shown)
    return model


def _check_size(size: int, shown: str) -> None:
    if size > limits.ONNX_BYTES:
        raise InputError(
            f"{shown} with its weights is over the limit of {limits.ONNX_BYTES:,} bytes"
        )


def _parts(message: Any) -> Iterator[Any]:
    """Every message inside one, so that no subgraph, function or attribute is missed."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for part in value if field.is_repeated else [value]:
                yield part
                yield from _parts(part)
