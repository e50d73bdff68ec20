"""Views to hidden states with the kernels: piece by piece, each as a tree of prefixes."""

from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray

from tta4sr.backbones.base import BuiltIn
from tta4sr.backbones.kernel_layers import TreeEncoder, whole_vectors
from tta4sr.core.sequences import BLANK, MASK
from tta4sr.errors import InputError
from tta4sr.inference.noise import draw, item_keys
from tta4sr.kernels.prefixes import Tree, embed, grow, number_distinct, read_views
from tta4sr.kernels.products import aligned
from tta4sr.kernels.threads import spread
from tta4sr.parts.views.batch import Noise

_PIECE_TOKENS = 1536  # few enough for the cache


class CompiledEncoder:
    def __init__(self, backbone: BuiltIn, network: TreeEncoder) -> None:
        self.network, self.window, self.width = network, backbone.window, backbone.width
        self.table = backbone.table.detach().contiguous().numpy()
        self.special = np.zeros((-BLANK, backbone.width), np.float32)
        self.special[MASK] = backbone.mask.detach().numpy()

    def __call__(self, views: ndarray, noise: Noise | None) -> tuple[ndarray, ndarray]:
        """[views, width] items -> their states, 0 for an empty view, and their lengths."""
        views = np.ascontiguousarray(views, np.int64)
        if views.shape[1] != 1 or noise:
            return self._encode(views, noise)
        copies, firsts = number_distinct(views[:, 0])  # one-item views also repeat between users
        states, lengths = self._encode(views[firsts], None)
        return states.take(copies, 0), lengths[copies]

    def of_one(self, history: ndarray) -> ndarray:
        """The state of one history, which holds only the model's items and at least one."""
        items = history[-self.window :]
        return self._piece(items, np.array([len(items)]), None)[0]

    def _encode(self, views: ndarray, noise: Noise | None) -> tuple[ndarray, ndarray]:
        items, lengths = read_views(views, self.window)
        if not len(items):
            raise InputError("every view is empty; one item must survive")
        if items.max() >= len(self.table) or items.min() < BLANK:  # the kernels check no bounds
            raise InputError("a view holds a number that is no item of the model")
        states = np.zeros((len(views), self.width), np.float32)
        (rows,) = lengths.nonzero()
        sizes = lengths[rows]
        ends = sizes.cumsum()
        if noise:
            keys = item_keys(noise, torch.from_numpy(rows), torch.from_numpy(sizes), len(items))

        def encode(bounds: tuple[int, int]) -> None:
            piece = slice(*bounds)
            span = slice(ends[piece.start] - sizes[piece.start], ends[piece.stop - 1])
            drawn = draw(noise, keys[span], self.width).numpy() if noise else None
            states[rows[piece]] = self._piece(items[span], sizes[piece], drawn)

        cuts = ends.searchsorted(range(_PIECE_TOKENS, len(items), _PIECE_TOKENS), "right").tolist()
        spread(encode, list(pairwise(dict.fromkeys([0, *cuts, len(rows)]))))
        return states, lengths

    def _piece(self, items: ndarray, lengths: ndarray, noise: ndarray | None) -> ndarray:
        """`noise` has a row for each of the views' items."""

        def embedded(places: ndarray) -> ndarray:
            out = aligned(len(places), whole_vectors(self.width))
            embed(self.table, self.special, items[places], out)
            if noise is not None:
                out[:, : self.width] += noise.take(places, 0)
            return out

        identities = items if noise is None else np.arange(len(items))  # noisy items all differ
        tree = Tree(*grow(identities, lengths, self.network.padded_to))
        return self.network(tree, identities, embedded).take(tree.copies, 0)[:, : self.width]
