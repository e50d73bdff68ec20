"""Reads an ONNX graph, and runs it on ONNX Runtime, whichever inputs its exporter gave it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta4sr import limits
from tta4sr.backbones.opaque import Network
from tta4sr.core import environment
from tta4sr.errors import InputError, warn

_BUILT_IN = "", "ai.onnx", "ai.onnx.ml", "com.microsoft"  # the domains that ONNX Runtime has itself
_OPENS_FILES = "EPContext", "Snpe"
_RANKING = "TopK", "ArgMax"
_SCORING = *_RANKING, "MatMul", "Gemm", "Einsum", "ReduceSum"
_NEEDS_EXTRA = "an ONNX model needs ONNX Runtime; run pip install onnx onnxruntime"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_FLOAT, _NUMBER = r"^tensor\((float\d*|double)\)", r"^tensor\((u?int\d+|float\d*|double|bool)\)"
_UNNAMED = r"::|^(input|arg|x)?[\W_\d]*$"  # as exporters call an input that was given no name


def read_graph(path: str, shown: str, with_external_weights: bool = False) -> Any:
    """The file as one self-contained graph, which can reach no other file and no library.

    `shown` names the file in messages. External weights must lie in the file's own folder.
    """
    try:
        import onnx
    except ImportError as error:
        raise InputError(_NEEDS_EXTRA) from error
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


def has_top_k(model: Any) -> bool:
    return any(getattr(part, "op_type", "") == "TopK" for part in _parts(model))


def graphs_before_ranking(model: Any) -> list[Any]:
    """For each top-k or argmax that nothing rescores, the graph that gives its input."""
    import onnx.inliner

    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    nodes, graphs = model.graph.node, []
    rescored = _needed_for(
        nodes, {name for x in nodes if x.op_type in _SCORING for name in x.input}
    )
    for node in nodes:
        takes_largest = all(one.i for one in node.attribute if one.name == "largest")
        if node.op_type in _RANKING and takes_largest and rescored.isdisjoint(node.output):
            needed, part = _needed_for(nodes, {node.input[0]}), onnx.ModelProto()
            part.CopyFrom(model)
            for field in "node", "input", "initializer", "value_info":
                entries = getattr(part.graph, field)
                for at, entry in reversed(list(enumerate(entries))):
                    if needed.isdisjoint(entry.output if field == "node" else [entry.name]):
                        del entries[at]
            part.graph.ClearField("output")
            part.graph.output.add(name=node.input[0])
            graphs.append(part)
    return graphs


def renumbers_its_ranking(model: Any) -> bool:
    """Whether a top-k or argmax is looked up in a shuffled table of the model's own numbers. The
    columns of its scores are then not the numbers that it takes."""
    from onnx.numpy_helper import to_array

    nodes, tables = model.graph.node, {one.name: one for one in model.graph.initializer}
    tables |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    ranked = {node.output[-1] for node in nodes if node.op_type in _RANKING}
    for node in nodes:
        if node.op_type in ("Identity", "Cast") and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
        table = tables.get(node.input[0]) if node.op_type.startswith("Gather") else None
        if table and table.dims and ranked & _needed_for(nodes, {node.input[1]}):
            numbers = to_array(table).ravel()
            are_own = numbers.dtype.kind in "iu" and np.ptp(numbers) < len(numbers)  # ids have gaps
            if are_own and (numbers[1:] < numbers[:-1]).any():
                return True
    return False


def _needed_for(nodes: Any, wanted: set[str]) -> set[str]:
    """The names of these values, and of all that they are computed from."""
    needed = wanted - {""}  # which stands for a value that is left out
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            inner = [part for part in _parts(node) if type(part) is type(node)]  # of subgraphs
            needed |= {name for one in (node, *inner) for name in one.input if name}
    return needed


class OnnxNetwork(Network):
    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self.graph = graph
        # By process and device. A forked child has none of its parent's threads.
        self._sessions: dict[tuple[int, torch.device], Any] = {}
        session = self._session(torch.device("cpu"))
        self.inputs = _inputs_by_role(session.get_inputs())
        self.outputs = [one.name for one in session.get_outputs() if re.search(_FLOAT, one.type)]
        if not self.outputs:
            raise InputError("the graph gives no scores; export it without its top-k or argmax")
        self.takes_mask, self.takes_length = "mask" in self.inputs, "length" in self.inputs
        self.batch, self.width = map(_fixed, self.inputs["history"].shape or (None, None))

    def __str__(self) -> str:
        taken = " and ".join(f"{given.name!r} as its {role}" for role, given in self.inputs.items())
        return f"The graph takes {taken}, and gives its scores as {self.outputs[0]!r}."

    def forward(self, histories: Tensor, is_item: Tensor, mask_marks_padding: bool) -> Tensor:
        outputs, values = self.outputs, {"history": histories, "mask": is_item ^ mask_marks_padding}
        values["length"] = is_item.sum(1)
        feed = {given.name: _as_input(values[role], given) for role, given in self.inputs.items()}
        session = self._session(histories.device)
        try:
            results = dict(zip(outputs, session.run(outputs, feed), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no class of their own
            raise InputError(
                f"the graph failed on histories of {list(histories.shape)}: {_cause(error)}; check "
                "--window and --item-ids, and that the export left the batch size open"
            ) from error
        # The scores are the widest output. Only a run shows that, since sizes may be left open.
        self.outputs = [max(results, key=lambda name: (0, *results[name].shape[1:])[-1])]
        return torch.from_numpy(results[self.outputs[0]]).to(histories.device)

    def _session(self, device: torch.device) -> Any:
        if (key := (os.getpid(), device)) not in self._sessions:
            # It reads this as it starts. Otherwise it would report its use to Microsoft.
            with environment.defaulting({"ORT_DISABLE_TELEMETRY": "1"}):
                self._sessions[key] = _start(self.graph, device)
        return self._sessions[key]


def _start(graph: bytes, device: torch.device) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(_NEEDS_EXTRA) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch works next
    options.add_session_config_entry("session.load_model_format", "ONNX")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index, "use_tf32": 0}))
    try:
        session = onnxruntime.InferenceSession(
            graph, options, providers, read_config_from_model=0, enable_fallback=0
        )
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot run this graph: {_cause(error)}") from error
    # A provider that is listed as available may still fail to load, which raises nothing.
    if device.type == "cuda" and "CUDAExecutionProvider" not in session.get_providers():
        remedy = "install onnxruntime-gpu in place of onnxruntime"
        if len(providers) > 1:
            remedy = "onnxruntime-gpu could not start CUDA, so check its CUDA and cuDNN versions"
        warn(f"the graph runs on the CPU; {remedy}")
    return session


def _inputs_by_role(inputs: list[Any]) -> dict[str, Any]:
    roles = {_role(given) if len(inputs) > 1 else "history": given for given in inputs}
    are_numbers = all(re.search(_NUMBER, given.type) and len(given.shape) < 3 for given in inputs)
    is_batch = "history" in roles and len(roles["history"].shape) != 1  # 0 if it is undeclared
    if len(roles) < len(inputs) or "unknown" in roles or not (are_numbers and is_batch):
        listed = ", ".join(f"{given.name} {given.type}{given.shape}" for given in inputs)
        raise InputError(
            f"the graph's inputs are {listed or 'none':.300}; export one that takes item numbers "
            "of [batch, length], and besides them at most a `mask` and `lengths`, by those names"
        )
    return roles


def _role(given: Any) -> str:
    name, is_one_number = given.name.lower(), len(given.shape) == 1 or given.shape[1:] == [1]
    if re.search("mask(?!ed)", name) or given.type == "tensor(bool)":
        return "mask"
    if re.search("len|size|count", name) or (is_one_number and re.search(_UNNAMED, name)):
        return "length"
    return "unknown" if is_one_number else "history"


def _as_input(values: Tensor, given: Any) -> np.ndarray:
    kind = given.type.removeprefix("tensor(").removesuffix(")")
    array = values.cpu().numpy().astype(_NUMPY_NAMES.get(kind, kind), copy=False)
    return array[:, None] if array.ndim < len(given.shape) else array


def _fixed(size: object) -> int | None:
    """An open size is a name or None."""
    return size if isinstance(size, int) and size > 0 else None


def _cause(error: Exception) -> str:
    """Without ONNX Runtime's codes, and the places in its own source."""
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |/onnxruntime_src/\S+ .*?\) ", "", str(error)
    )
    return " ".join(text.split())[:300]
