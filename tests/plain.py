"""TTA the plain way: batches of 256 padded to the window, a forward pass and a full score matrix
per view. The fast path is tested and timed against this. It shares only the weights with it."""

import math
import random

import torch
from torch.nn import functional as F

from tta4sr.core.sequences import BLANK, MASK, PAD

BATCH = 256


def tmask_r(history, sigma):
    removed = set(random.sample(range(len(history)), int(sigma * len(history))))
    return [item for position, item in enumerate(history) if position not in removed]


def feed_forward(feed, x):
    return feed.norm(x + feed.contract(F.gelu(feed.expand(x))))


def sasrec(model, embedded, real):
    x = model.norm(embedded + model.positions)
    visible = real[:, None, None, :] & real.new_ones(model.window, model.window).tril()
    penalty = (~visible) * -1e9
    for block in model.blocks:
        q, k, v = block.project(x).unflatten(2, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
        attention = (q @ k.transpose(2, 3) / math.sqrt(q.shape[3]) + penalty).softmax(3)
        x = block.norm(x + block.merge((attention @ v).transpose(1, 2).flatten(2)))
        x = feed_forward(block.feed_forward, x)
    return x[:, -1]


def gru4rec(model, embedded, real):
    states, _ = model.gru(torch.where(real[..., None], embedded, model.pad).transpose(0, 1))
    return model.output(states[-1])


def narm(model, embedded, real):
    """The GRU has no biases, so its state stays zero through padding of zeros."""
    states = model.gru((embedded * real[..., None]).transpose(0, 1))[0]
    weights = model.weigh((model.from_step(states) + model.from_last(states[-1])).sigmoid())
    return model.output(torch.cat([(weights * states).sum(0), states[-1]], 1))


def nextitnet(model, embedded, real):
    def convolve(layer, x):
        taps = layer.weight.flip(0).permute(2, 1, 0)
        x = F.pad((x * real[..., None]).mT, ((taps.shape[2] - 1) * layer.dilation, 0))
        return layer.norm(F.conv1d(x, taps, layer.bias, dilation=layer.dilation).mT).relu()

    x = embedded
    for block in model.blocks:
        x = x + convolve(block.second, convolve(block.first, x))
    return model.output(x[:, -1])


def lightsans(model, embedded, real):
    lengths = real.sum(1, keepdim=True)
    right_padded = (torch.arange(model.window, device=real.device) - lengths) % model.window
    x = torch.where(real[..., None], embedded, model.pad)
    x = model.norm(x.take_along_dim(right_padded[..., None], 1))
    for block in model.blocks:
        keys, values, positions = block.key(x), block.value(x), block.position_norm(model.positions)
        pooled_keys = (keys @ block.key_pool).softmax(1).mT @ keys
        pooled_values = (values @ block.value_pool).softmax(1).mT @ values
        by_position = block.position_query(positions), block.position_key(positions)
        q, k, pooled, v, position_q, position_k = (
            one.unflatten(-1, block.by_head).transpose(-3, -2)
            for one in (block.query(x), pooled_keys, pooled_values, values, *by_position)
        )
        size = q.shape[3]
        context = (q @ k.mT / math.sqrt(size)).softmax(2) @ pooled
        context = context + (position_q @ position_k.mT / (size * math.sqrt(2))).softmax(1) @ v
        x = block.norm(x + block.merge(context.transpose(1, 2).flatten(2)))
        x = feed_forward(block.feed_forward, x)
    return x.take_along_dim(lengths[..., None] - 1, 1)[:, 0]


def fmlp(model, embedded, real):
    x = model.norm(torch.where(real[..., None], embedded, model.pad) + model.positions)
    for block in model.blocks:
        spectrum = torch.fft.rfft(x, dim=1) * torch.view_as_complex(block.filter)
        x = block.norm(x + torch.fft.irfft(spectrum, model.window, dim=1))
        x = feed_forward(block.feed_forward, x)
    return x[:, -1]


FORWARDS = {
    "SASRec": sasrec,
    "GRU4Rec": gru4rec,
    "NARM": narm,
    "NextItNet": nextitnet,
    "LightSANs": lightsans,
    "FMLPRec": fmlp,
}


def hidden(model, views, noise=0.0):
    """One state per view, padded on the left. `noise` is added to the real items' embeddings."""
    rows = [([PAD] * model.window + view)[-model.window :] for view in views]
    ids = torch.tensor(rows, device=model.table.device)
    embedded = F.embedding(ids.clamp(min=0), model.table)
    if ids.min() < PAD:
        embedded[ids == MASK], embedded[ids == BLANK] = model.mask, 0
    return FORWARDS[type(model).__name__](model, embedded + noise, ids != PAD)


def scores(model, views_per_user, probabilities=False):
    total = 0
    for views in zip(*views_per_user, strict=True):
        logits = hidden(model, views) @ model.table.T
        total = total + (logits.softmax(1) if probabilities else logits)
    return total / len(views_per_user[0])


def rank(matrix, histories, targets):
    """Ties count against the target. A seen target ranks last."""
    rows = [row for row, history in enumerate(histories) for _ in history]
    matrix[rows, [item for history in histories for item in history]] = -math.inf
    return (matrix >= matrix[range(len(targets)), targets][:, None]).sum(1).tolist()


@torch.inference_mode()
def tmask_r_ranks(model, histories, targets, sigma, m):
    ranks = []
    for start in range(0, len(histories), BATCH):
        batch = histories[start : start + BATCH]
        views = [[tmask_r(history, sigma) for _ in range(m)] for history in batch]
        ranks += rank(scores(model, views), batch, targets[start : start + BATCH])
    return ranks
