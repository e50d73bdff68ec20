"""Saves and loads a backbone with its catalogue. Weights are safetensors, never pickles."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import safetensors.torch
import torch
from safetensors import SafetensorError

from tta4sr import plugins, storage
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.base import Backbone
from tta4sr.backbones.card import FORMAT, ITEMS, WEIGHTS, Catalogue, ModelCard, fingerprint
from tta4sr.errors import InputError


def build(backbone: str, config: dict[str, Any]) -> Backbone:
    """`backbone` is a registry name or the import path of a Backbone subclass."""
    kind = plugins.load(BACKBONES.get(backbone, backbone))
    # A model folder may come from anywhere, so it must not make us call arbitrary code.
    if not (isinstance(kind, type) and issubclass(kind, Backbone)):
        raise InputError(f"{backbone} is not a subclass of tta4sr.Backbone")
    with torch.random.fork_rng(devices=[]):  # so that the caller's own draws stay as they were
        return kind(**config)


@dataclass(frozen=True)
class Model:
    name: str  # of a built-in backbone, or the import path of a user's own
    config: dict[str, Any]
    backbone: Backbone
    catalogue: Catalogue

    @classmethod
    def load(cls, location: str, device: torch.device | str = "cpu") -> Self:
        card = ModelCard.open(location)
        name, config = card.manifest["backbone"], card.manifest["config"]
        weights = storage.join(location, WEIGHTS)
        try:
            with storage.local_copy(weights) as path:
                card.verify(path)
                tensors = safetensors.torch.load_file(path)
            backbone = build(name, config)
            backbone.load_state_dict(tensors)
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(f"cannot load {weights}: {' '.join(str(error).split())}") from error
        catalogue = card.catalogue
        card.check_unchanged()
        return cls(name, config, backbone.to(device).eval().requires_grad_(False), catalogue)

    def save(self, folder: str, trained_on: dict[str, Any]) -> None:
        """Write the weights, the item ids and the manifest into `folder`."""
        # Cloned, because safetensors refuses tied weights.
        tensors = {
            name: tensor.detach().cpu().contiguous().clone()
            for name, tensor in self.backbone.state_dict().items()
        }
        weights = safetensors.torch.save(tensors)
        storage.write_bytes(storage.join(folder, WEIGHTS), weights)
        items = pa.table({"item_id": self.catalogue.ids, "count": self.catalogue.counts})
        storage.write_table(storage.join(folder, ITEMS), items)
        identity = self.name, self.config, self.catalogue.ids, hashlib.sha256(weights).hexdigest()
        fields = {
            "backbone": self.name,
            "config": self.config,
            "items": len(self.catalogue),
            "window": self.backbone.window,
            "fingerprint": fingerprint(*identity),
            "trained_on": trained_on,
        }
        storage.write_manifest(folder, FORMAT, fields)
