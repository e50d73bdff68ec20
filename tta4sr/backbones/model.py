"""Saves and loads a backbone with its catalogue. Weights are safetensors or ONNX, never pickles."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any, Self

import pyarrow as pa
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from tta4sr import storage
from tta4sr.backbones import BACKBONES, IMPORT_ONLY
from tta4sr.backbones.base import Backbone, ScoresOnly
from tta4sr.backbones.card import FORMAT, GRAPH, ITEMS, ONNX, WEIGHTS, ModelCard, fingerprint
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.onnx_network import OnnxNetwork, read_graph
from tta4sr.backbones.opaque import Network, Opaque, TorchNetwork
from tta4sr.core import plugins
from tta4sr.core.plugins import code_hashes
from tta4sr.errors import InputError


def build(backbone: str, config: dict[str, Any]) -> Any:
    """`backbone` is a registry name or the import path of a subclass of Backbone or ScoresOnly."""
    kind = plugins.load((BACKBONES | IMPORT_ONLY).get(backbone, backbone))
    # A model folder may come from anywhere, so it must not make us call arbitrary code.
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)) or not issubclass(
        kind, Backbone | ScoresOnly
    ):
        raise InputError(f"{backbone} is not a subclass of tta4sr.Backbone or tta4sr.ScoresOnly")
    with torch.random.fork_rng(devices=[]):  # so that the caller's own draws stay as they were
        return kind(**config)


@dataclass(frozen=True)
class Model:
    name: str  # of a built-in backbone, or `onnx`, or the import path of a user's own
    config: dict[str, Any]
    backbone: Backbone
    catalogue: Catalogue

    @classmethod
    def load(cls, location: str, device: torch.device | str = "cpu") -> Self:
        card = ModelCard.open(location)
        name, config = card.manifest["backbone"], card.manifest["config"]
        weights = storage.join(location, card.weights_file)
        backbone: Backbone
        network: Network
        try:
            with storage.local_copy(weights) as path:
                card.verify(path)
                if name == ONNX:
                    network = OnnxNetwork(read_graph(path, weights).SerializeToString())
                else:
                    backbone = build(name, config)
                    backbone.load_state_dict(safetensors.torch.load_file(path))
                    network = TorchNetwork(backbone)
            if card.interface:
                backbone = Opaque(network, card.interface, len(card.catalogue))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(f"cannot load {weights}: {' '.join(str(error).split())}") from error
        catalogue = card.catalogue
        card.check_unchanged()
        return cls(name, config, backbone.to(device).eval().requires_grad_(False), catalogue)

    def save(self, folder: str, trained_on: dict[str, Any]) -> None:
        """Write the weights, the item ids and the manifest into `folder`."""
        described: dict[str, Any] = {"backbone": self.name, "config": self.config}
        if isinstance(self.backbone, Opaque):
            described["interface"] = asdict(self.backbone.interface)
        if code := code_hashes([self.name]).get(self.name):
            described["code"] = code
        weights = _serialized(self.backbone)
        storage.write_bytes(storage.join(folder, GRAPH if self.name == ONNX else WEIGHTS), weights)
        items = pa.table({"item_id": self.catalogue.ids, "count": self.catalogue.counts})
        storage.write_table(storage.join(folder, ITEMS), items)
        weights_sha256 = hashlib.sha256(weights).hexdigest()
        fields = described | {
            "items": len(self.catalogue),
            "window": self.backbone.window,
            "fingerprint": fingerprint(described, self.catalogue.ids, weights_sha256),
            "trained_on": trained_on,
        }
        storage.write_manifest(folder, FORMAT, fields)


def _serialized(backbone: nn.Module) -> bytes:
    if isinstance(backbone, Opaque):
        if isinstance(backbone.network, OnnxNetwork):
            return backbone.network.graph
        backbone = backbone.network.get_submodule("module")
    # Cloned, because safetensors refuses tied weights.
    tensors = backbone.state_dict().items()
    return safetensors.torch.save(
        {name: x.detach().cpu().contiguous().clone() for name, x in tensors}
    )
