"""Runs an ONNX graph on ONNX Runtime, whichever inputs its exporter gave it."""

import os
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta4sr import environment
from tta4sr.backbones.onnx_file import NEEDS_EXTRA
from tta4sr.backbones.opaque import Network
from tta4sr.errors import InputError

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_SUPPORTED = "a history of item numbers, and at most a mask and a length"


class OnnxNetwork(Network):
    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self.graph = graph
        # By process and device. A forked child has none of its parent's threads.
        self._sessions: dict[tuple[int, torch.device], Any] = {}
        session = self._session(torch.device("cpu"))
        self.inputs = _inputs_by_role(session.get_inputs())
        self.output = _scores_output(session.get_outputs())
        self.takes_mask, self.takes_length = "mask" in self.inputs, "length" in self.inputs
        self.batch, self.width = map(_fixed, self.inputs["history"].shape or (None, None))

    def forward(self, histories: Tensor, is_item: Tensor, mask_marks_padding: bool) -> Tensor:
        values = {"history": histories, "mask": is_item ^ mask_marks_padding}
        values["length"] = is_item.sum(1)
        feed = {given.name: _as_input(values[role], given) for role, given in self.inputs.items()}
        session = self._session(histories.device)
        try:
            (scores,) = session.run([self.output], feed)
        except Exception as error:  # ONNX Runtime's errors share no class of their own
            raise InputError(
                f"the graph failed on histories of {list(histories.shape)}: {_cause(error)}; check "
                "--window and --item-ids, and that the export left the batch size open"
            ) from error
        return torch.from_numpy(scores).to(histories.device)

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
        raise InputError(NEEDS_EXTRA) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch works next
    options.add_session_config_entry("session.load_model_format", "ONNX")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index, "use_tf32": 0}))
    try:
        return onnxruntime.InferenceSession(
            graph, options, providers, read_config_from_model=0, enable_fallback=0
        )
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot run this graph: {_cause(error)}") from error


def _inputs_by_role(inputs: list[Any]) -> dict[str, Any]:
    roles: dict[str, Any] = {}
    for given in inputs:
        name, rank = given.name.lower(), len(given.shape)
        if "mask" in name or given.type == "tensor(bool)":
            role = "mask"
        elif rank == 1 or (given.shape[1:] == [1] and re.search("len|size|count", name)):
            role = "length"
        else:
            role = "history"
        is_number = re.fullmatch(r"tensor\((u?int\d+|float\d*|double|bool)\)", given.type)
        if role in roles or rank > 2 or not is_number:
            break
        roles[role] = given
    if len(roles) < len(inputs) or "history" not in roles:
        listed = ", ".join(f"{given.name} {given.type}{given.shape}" for given in inputs)
        raise InputError(
            f"the graph's inputs are {listed or 'none'!r:.300}; export one that takes {_SUPPORTED}"
        )
    return roles


def _scores_output(outputs: list[Any]) -> str:
    """Among several, such as a hidden state and the logits, the widest of floats."""
    floats = [one for one in outputs if re.fullmatch(r"tensor\((float\d*|double)\)", one.type)]
    if not floats:
        raise InputError("the graph gives no scores; export it without its top-k or argmax step")
    return max(floats, key=lambda one: _fixed([0, *one.shape][-1]) or np.inf).name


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
