"""`text`: the history's items vote for the items whose text is most like theirs.

An item's vector is the TF-IDF of its title, description and categories. How rare a word is comes
from the model's items alone, so that a later item changes no earlier score.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tta4sr.core.ids import plain
from tta4sr.core.sequences import Sequences
from tta4sr.parts.evidence.base import Incremental, IncrementalBuilder
from tta4sr.parts.evidence.events import Events, Tables
from tta4sr.parts.evidence.pair_votes import PairVotes

_FIELD_WEIGHTS = {"title": 1.0, "description": 0.5, "categories": 0.5}
_LONGEST = 2000  # characters of a field that count
_COSINES_AT_ONCE = 2**22


class Text(Incremental, PairVotes):
    """A neighbour's strength is its cosine, squared."""

    most_neighbours = 200
    takes_mean = True

    @classmethod
    def follow(cls, events: Events, **settings: Any) -> IncrementalBuilder:
        from tta4sr.kernels.pairs import keep_known  # needs Numba, which serving does not

        size = len(events.item_ids)
        in_model, width = events.in_model or size, min(cls.most_neighbours, size)
        ranked = _ever_nearest(_vectors(events, in_model), in_model, width)
        arrivals = events.first_times()[in_model:] if in_model < size else np.empty(0)

        def tables_at(moment: int, items: np.ndarray) -> Tables:
            known = in_model + np.count_nonzero(arrivals < moment)
            given = ranked.offsets, ranked.values, ranked.columns["strength"]
            neighbours, strengths = (np.zeros((len(items), width), x) for x in ("i4", "f4"))
            keep_known(*given, known, items, neighbours, strengths)
            return {"neighbours": neighbours, "strengths": strengths}

        return tables_at


def _vectors(events: Events, in_model: int) -> Any:
    """A sparse row of length 1 for each item, or of zeros if it has no text."""
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.preprocessing import normalize

    rows = {plain(row["item_id"]): row for row in events.read_item_table().to_pylist()}
    own = [rows.get(plain(item), {}) for item in events.item_ids]
    fields = [sparse.csr_matrix((len(own), 1), dtype=np.float32)]
    for field, weight in _FIELD_WEIGHTS.items():
        if field == "categories":
            counter = CountVectorizer(analyzer=lambda names: [name.casefold() for name in names])
            texts = [row.get(field) or [] for row in own]
        else:
            counter = CountVectorizer(ngram_range=(1, 2), strip_accents="unicode")
            texts = [(row.get(field) or "")[:_LONGEST] for row in own]
        with suppress(ValueError):  # no item has a word in this field
            counts = counter.fit_transform(texts).sorted_indices()
            tf_idf = TfidfTransformer(sublinear_tf=True).fit(counts[:in_model])
            fields.append(weight * tf_idf.transform(counts))
    return normalize(sparse.hstack(fields, "csr").sorted_indices()).astype(np.float32)


def _ever_nearest(vectors: Any, in_model: int, width: int) -> Sequences:
    """For each item, strongest first, all that are among its `width` nearest at some time.

    The model's items are there from the start, and the others are numbered as they arrive.
    """
    from tta4sr.kernels.pairs import ever_largest

    size, columns = vectors.shape[0], vectors.T.tocsr()
    step, found = max(1, _COSINES_AT_ONCE // size), []
    for first in range(0, size, step):
        cosines = (vectors[first : first + step] @ columns).toarray()
        np.fill_diagonal(cosines[:, first:], 0)
        is_kept = ever_largest(cosines, width, in_model)
        rows, items = is_kept.nonzero()
        order = np.lexsort((-cosines[is_kept], rows))  # of equals, the earlier item stays first
        found.append((is_kept.sum(1), items[order], cosines[is_kept][order] ** 2))
    lengths, items, strengths = map(np.concatenate, zip(*found, strict=True))
    return replace(Sequences.from_lengths(items, lengths), columns={"strength": strengths})
