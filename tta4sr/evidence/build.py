"""Builds the evidence index from sequences. docs/policies.md gives the formulas."""

import numpy as np
import pyarrow as pa
from scipy import linalg, sparse

from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.evidence.index import Index
from tta4sr.sequences import Sequences

NEIGHBOURS = 100
SUCCESSORS = 32
FACTORS = 128
_ITEMS_PER_FACTOR = 8  # near full rank, factors would only repeat the neighbours
_POWER_STEPS = 3


def index_dataset(dataset: str, model: str, location: str) -> None:
    """From the training rows alone, so no validation or test target can reach the index."""
    data, catalogue = Dataset.open(dataset), ModelCard.open(model).catalogue
    training = data.training().translate(catalogue.numbers(data.items["item_id"]))
    build_index(training, catalogue.ids).write(location)


def build_index(events: Sequences, item_ids: pa.Array) -> Index:
    size = len(item_ids)
    ages = events.offsets[1:][events.owners] - 1 - np.arange(len(events.values))
    ahead = _pairs(events, ages, size, reach=10, decay=0.5)
    around = (ahead + ahead.T).tocsr()
    degrees = around.sum(1)

    def damped(matrix: sparse.csr_array, source: float, target: float) -> sparse.csr_array:
        """Popular items stand beside everything, so their pairs say less."""
        left, right = (sparse.diags_array(degrees.clip(min=1e-9) ** -p) for p in (source, target))
        return (left @ matrix @ right).tocsr().astype(np.float32)

    return Index(
        item_ids,
        np.bincount(events.values, minlength=size).astype(np.float32),
        np.bincount(events.values, 0.5**ages, size).astype(np.float32),
        *_strongest(damped(around, 0.5, 0.25), NEIGHBOURS),
        *_strongest(damped(_pairs(events, ages, size, reach=2, decay=1), 0.5, 0.25), SUCCESSORS),
        _factors(damped(around, 0.3, 0.3)),
    )


def _pairs(
    events: Sequences, ages: np.ndarray, size: int, reach: int, decay: float
) -> sparse.csr_array:
    """Entry (a, b) sums gap^-decay over the times that b came at most `reach` steps after a."""
    total = sparse.csr_array((size, size), dtype=np.float64)
    for gap in range(1, reach + 1):
        earlier = np.flatnonzero(ages >= gap)
        pairs = events.values[earlier], events.values[earlier + gap]
        total += sparse.csr_array((np.full(len(earlier), gap**-decay), pairs), shape=(size, size))
    return total


def _strongest(matrix: sparse.csr_array, most: int) -> tuple[np.ndarray, np.ndarray]:
    matrix.sort_indices()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    # Positive floats sort as their bits do, so one integer key orders by row, then by strength.
    order = np.argsort((rows << 32) - matrix.data.view(np.int32), kind="stable")
    places = np.arange(len(rows)) - matrix.indptr[rows]
    kept = places < most
    shape = matrix.shape[0], int(places[kept].max(initial=0)) + 1
    items, strengths = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    items[rows[kept], places[kept]] = matrix.indices[order[kept]]
    strengths[rows[kept], places[kept]] = matrix.data[order[kept]]
    return items, strengths


def _factors(matrix: sparse.csr_array) -> np.ndarray:
    """The leading eigenvectors of a symmetric matrix, by seeded subspace iteration.

    They place two items close if they share neighbours, even if no user had both.
    """
    size = matrix.shape[0]
    rank = min(FACTORS, -(-size // _ITEMS_PER_FACTOR))
    basis = np.random.default_rng(0).standard_normal((size, min(size, rank + 16)), np.float32)
    for _ in range(_POWER_STEPS):
        basis = linalg.qr(matrix @ (matrix @ basis), mode="economic", check_finite=False)[0]
    values, vectors = np.linalg.eigh(basis.T @ (matrix @ basis))
    factors = basis @ (vectors[:, -rank:] * values[-rank:].clip(min=0))
    factors[np.diff(matrix.indptr) == 0] = 0
    return factors / np.linalg.norm(factors, axis=1, keepdims=True).clip(min=1e-12)
