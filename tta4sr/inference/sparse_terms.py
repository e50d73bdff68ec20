"""Votes and exclusions as entries for the few items that they touch. It needs Numba."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.sequences import Sequences
from tta4sr.kernels import pruning, sparse
from tta4sr.parts.scores import Excluded, Scores, Term, Votes

Terms = list[tuple[Term, float]]


def dense_terms(scores: Scores) -> Terms:
    return [one for one in scores.terms if not isinstance(one[0], Votes | Excluded)]


def has_exact_scores(scores: Scores) -> bool:
    """Whether `exact_scores` can be had."""
    is_float32 = all(table.rows.dtype == torch.float32 for table in scores.products)
    return is_float32 and not dense_terms(scores)


def exact_scores(
    scores: Scores, rows: Tensor | slice, entries: sparse.Entries, chosen: Sequences
) -> np.ndarray:
    """Those of each user's `chosen` items, bit for bit as in a tile."""
    items, offsets = chosen.values.astype(np.int64), chosen.offsets.astype(np.int64)
    found = np.zeros(len(items), np.float32) if scores.bias is None else scores.bias.numpy()[items]
    for table, vectors in scores.products.items():
        own = vectors[rows].float().contiguous().numpy()
        pruning.add_products(found, items, offsets, own, table.rows.numpy())
    sparse.add_entries_at(found, items, offsets, scores.items, entries)
    return found


def most_entries(scores: Scores) -> int:
    """A bound on those of one user."""
    terms = [term for term, _ in scores.terms if isinstance(term, Votes | Excluded)]
    each = [term.neighbours.shape[1] if isinstance(term, Votes) else 1 for term in terms]
    return 1 + sum(term.items.shape[1] * n for term, n in zip(terms, each, strict=True))


def entries_of(scores: Scores, rows: Tensor | slice) -> sparse.Entries:
    """Those of all terms that are not dense, for the users `rows`."""
    none = torch.empty(scores.users, 0, dtype=torch.float32)[rows].numpy()
    found = [(none.astype(np.int32), none, 0.0)]
    for term, weight in scores.terms:
        if isinstance(term, Votes):
            voted, votes = sparse.voted(scores.items, _ballots(term, rows), term.shape)
            found.append((voted, votes, weight))
        elif isinstance(term, Excluded):
            seen = term.items[rows].numpy().astype(np.int32)
            found.append((seen, np.full(seen.shape, -np.inf, np.float32), 1))
    items, values, weights = zip(*found, strict=True)
    by_column = np.repeat(np.array(weights, np.float32), [own.shape[1] for own in items])
    return (
        np.ascontiguousarray(np.hstack(items)),
        np.ascontiguousarray(np.hstack(values)),
        by_column,
    )


def _ballots(votes: Votes, rows: Tensor | slice) -> sparse.Ballots:
    voters, shares = votes.items[rows].numpy(), votes.shares[rows].numpy()
    return voters, shares, votes.neighbours.numpy(), votes.strengths.numpy()


def add_sparse_at(scores: Scores, items: np.ndarray, out: np.ndarray) -> Terms:
    """Add the terms at [users, n] chosen items. Returns those left out, which are dense."""
    everyone = slice(None)
    for term, weight in scores.terms:
        if isinstance(term, Votes):
            ballots = _ballots(term, everyone)
            sparse.add_votes_at(out, items, scores.items, float(weight), ballots, term.shape)
        elif isinstance(term, Excluded):
            entries = entries_of(replace(scores, terms=[(term, weight)]), everyone)
            offsets = np.arange(len(items) + 1) * items.shape[1]
            sparse.add_entries_at(out.ravel(), items.ravel(), offsets, scores.items, entries)
    return dense_terms(scores)


@dataclass
class SummedTerms:
    """All terms of `scores` that are not dense, summed once for a block of users.

    The tiles of a block are asked for one after another, with the same `rows` object.
    """

    scores: Scores
    latest: tuple[Tensor | slice, sparse.Entries] | None = None

    def in_scores(self) -> Scores:
        """The same scores, with this in the place of those terms."""
        return replace(self.scores, terms=[(self, 1), *dense_terms(self.scores)])

    def entries(self, rows: Tensor | slice) -> sparse.Entries:
        if not self.latest or self.latest[0] is not rows:
            self.latest = rows, entries_of(self.scores, rows)
        return self.latest[1]

    def scores_of(self, rows: Tensor | slice, chosen: Sequences) -> np.ndarray:
        return exact_scores(self.scores, rows, self.entries(rows), chosen)

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        sparse.add_entries(tile.numpy(), start, self.entries(rows))
