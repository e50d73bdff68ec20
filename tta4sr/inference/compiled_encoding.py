"""Views to hidden states with the kernels: piece by piece, each as a tree of prefixes."""

from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray

from tta4sr.augment.batch import Noise
from tta4sr.backbones.base import BuiltIn
from tta4sr.backbones.kernel_layers import TreeEncoder, whole_vectors
from tta4sr.errors import InputError
from tta4sr.inference.noise import draw, item_keys
from tta4sr.kernels.prefixes import Tree, embed, grow, number_distinct, read_views
from tta4sr.kernels.products import aligned
from tta4sr.kernels.threads import spread
from tta4sr.sequences import BLANK, MASK

_PIECE_TOKENS = 1024  # few enough for the cache


class CompiledEncoder:
    def __init__(self, backbone: BuiltIn, network: TreeEncoder) -> None:
        self.network, self.window = network, backbone.window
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

    def _encode(self, views: ndarray, noise: Noise | None) -> tuple[ndarray, ndarray]:
        items, lengths = read_views(views, self.window)
        if not len(items):
            raise InputError("every view is empty; one item must survive")
        if items.max() >= len(self.table) or items.min() < BLANK:  # the kernels check no bounds
            raise InputError("a view holds a number that is no item of the model")
        width = self.table.shape[1]
        states = np.zeros((len(views), width), np.float32)
        (rows,) = lengths.nonzero()
        sizes = lengths[rows]
        ends = sizes.cumsum()
        keys = noise and item_keys(
            noise, torch.from_numpy(rows), torch.from_numpy(sizes), len(items)
        )

        def encode_piece(bounds: tuple[int, int]) -> None:
            piece = slice(*bounds)
            span = slice(ends[piece.start] - sizes[piece.start], ends[piece.stop - 1])
            own = items[span]

            def embedded(places: ndarray) -> ndarray:
                out = aligned(len(places), whole_vectors(width))
                embed(self.table, self.special, own[places], out)
                if noise and keys is not None:
                    out[:, :width] += draw(noise, keys[span][places], width).numpy()
                return out

            identities = np.arange(len(own)) if noise else own  # noise makes equal items differ
            tree = Tree(*grow(identities, sizes[piece], self.network.padded_to))
            found = self.network(tree, identities, embedded)
            states[rows[piece]] = found[tree.copies, :width]

        cuts = ends.searchsorted(range(_PIECE_TOKENS, len(items), _PIECE_TOKENS), "right").tolist()
        spread(encode_piece, list(pairwise(dict.fromkeys([0, *cuts, len(rows)]))))
        return states, lengths
