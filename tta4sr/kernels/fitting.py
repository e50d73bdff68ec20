"""The heavy steps of tuning a blend's weights."""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.compiling import LANES, kernel
from tta4sr.kernels.products import aligned
from tta4sr.kernels.vectors import filled, load, prefetch, store, total

_AHEAD = 12  # items


@kernel
def add_products_at(vectors: ndarray, table: ndarray, items: ndarray, out: ndarray) -> None:
    """Add each user's vector times the table's rows for that user's `items`."""
    whole = table.shape[1] // LANES * LANES
    for user in range(len(items)):
        for place in range(items.shape[1]):
            item, later = items[user, place], items[user, min(place + _AHEAD, items.shape[1] - 1)]
            products, rest = filled(0), np.float32(0)
            for at in range(0, whole, LANES):
                prefetch(table, later, at)
                products += load(vectors, user, at) * load(table, item, at)
            for at in range(whole, table.shape[1]):
                rest += vectors[user, at] * table[item, at]
            out[user, place] += total(products) + rest


@kernel
def blend(scores: ndarray, weights: ndarray, offsets: ndarray) -> ndarray:
    """[requests, parts, columns] -> [requests, columns], on top of `offsets`."""
    out = offsets.copy()
    for request in range(len(scores)):
        for part in range(len(weights)):
            for column in range(out.shape[1]):
                out[request, column] += weights[part] * scores[request, part, column]
    return out


@kernel
def moments(scores: ndarray, chances: ndarray, counts: ndarray) -> tuple[ndarray, ndarray]:
    """Under each request's `chances` of its columns: the parts' means, and their covariances summed
    over the requests, each so many `counts`. The columns must be whole vectors."""
    requests, parts, columns = scores.shape
    means, covariance = np.empty((requests, parts), np.float32), np.zeros((parts + 3, parts + 3))
    centred, weighted = aligned(parts + 3, columns), aligned(parts, columns)
    centred[:] = 0
    for request in range(requests):
        own, count = scores[request], counts[request]
        for part in range(parts):
            sums = filled(0)
            for at in range(0, columns, LANES):
                sums += load(own, part, at) * load(chances, request, at)
            means[request, part] = mean = total(sums)
            for at in range(0, columns, LANES):
                away = load(own, part, at) - mean
                store(centred, part, at, away)
                store(weighted, part, at, away * load(chances, request, at))
            for other in range(0, part + 1, 4):  # four at once share a load
                a = b = c = d = filled(0)
                for at in range(0, columns, LANES):
                    left = load(weighted, part, at)
                    a += left * load(centred, other, at)
                    b += left * load(centred, other + 1, at)
                    c += left * load(centred, other + 2, at)
                    d += left * load(centred, other + 3, at)
                covariance[part, other] += count * total(a)
                covariance[part, other + 1] += count * total(b)
                covariance[part, other + 2] += count * total(c)
                covariance[part, other + 3] += count * total(d)
    for part in range(parts):
        for other in range(part):
            covariance[other, part] = covariance[part, other]
    return means, covariance[:parts, :parts]
