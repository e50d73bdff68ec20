"""An engine for a policy of evidence alone, from its folder and with no model's."""

import numpy as np
import torch
from torch import Tensor

from tta4sr import storage
from tta4sr.backbones.base import Backbone
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model
from tta4sr.core.plugins import code_hashes
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.index import CANDIDATES, Index
from tta4sr.policy.stored import FORMAT, StoredPolicy, policy_inputs


class _Absent(Backbone):
    """An engine takes its device from the item table, and asks nothing else of this."""

    def __init__(self, items: int, device: torch.device) -> None:
        super().__init__()
        self.table = torch.zeros(items, 1, device=device)

    def item_table(self) -> Tensor:
        return self.table


def read_alone(given: str | None, force: bool) -> StoredPolicy:
    """As `StoredPolicy.find`, for a policy that needs no model."""
    if not policy_inputs(given, FORMAT):
        raise InputError("policy text needs the model; give --model, or a policy's folder")
    stored = StoredPolicy.read(storage.resolve_input(str(given)))
    if stored.policy.uses_model or any(one.policy.uses_model for one in stored.fallbacks):
        raise InputError(f"the policy in {given} needs the model; give --model")
    if not stored.protocol.is_replay:
        raise InputError("a policy that no replay judged needs the model's items; give --model")
    for name, found in code_hashes(part.name for part in stored.parts).items():
        if stored.code.get(name, found) != found and not force:
            raise InputError(f"the code of {name} changed since the policy was tuned; sweep again")
    stored.check_index()
    return stored


def engine_without_model(stored: StoredPolicy, device: torch.device) -> Engine:
    """A replay's index has a row for each candidate, with the model's items first."""
    index = Index.read(str(stored.index_file))
    marks = index.tables[CANDIDATES].get("in_model")  # before version 5, every item counts as known
    ids = index.item_ids[: None if marks is None else int(marks.sum())]
    catalogue = Catalogue(ids, np.zeros(len(ids), np.int64))
    model = Model("absent", {}, _Absent(len(ids), device), catalogue)
    return Engine(model, index=index, candidates=Candidates.served(catalogue, stored))
