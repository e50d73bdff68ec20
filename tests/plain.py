"""TTA the plain way: batches of 256 padded to the window, a forward pass and a full score matrix
per view. The fast path is tested and timed against this. It shares only the weights with it."""

import math
import random

import torch
from torch.nn import functional as F

from tta4sr.backbones.sasrec import SASRec
from tta4sr.sequences import BLANK, MASK, PAD

BATCH = 256


def tmask_r(history, sigma):
    removed = set(random.sample(range(len(history)), int(sigma * len(history))))
    return [item for position, item in enumerate(history) if position not in removed]


def sasrec(model, embedded, real):
    x = model.norm(embedded + model.positions)
    visible = real[:, None, None, :] & real.new_ones(model.window, model.window).tril()
    penalty = (~visible) * -1e9
    for block in model.blocks:
        q, k, v = block.project(x).unflatten(2, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
        attention = (q @ k.transpose(2, 3) / math.sqrt(q.shape[3]) + penalty).softmax(3)
        x = block.norm(x + block.merge((attention @ v).transpose(1, 2).flatten(2)))
        feed = block.feed_forward
        x = feed.norm(x + feed.contract(F.gelu(feed.expand(x))))
    return x[:, -1]


def gru4rec(model, embedded, real):
    states, _ = model.gru(torch.where(real[..., None], embedded, model.pad).transpose(0, 1))
    return model.output(states[-1])


def hidden(model, views, noise=0.0):
    """One state per view, padded on the left. `noise` is added to the real items' embeddings."""
    rows = [([PAD] * model.window + view)[-model.window :] for view in views]
    ids = torch.tensor(rows, device=model.table.device)
    embedded = F.embedding(ids.clamp(min=0), model.table)
    if ids.min() < PAD:
        embedded[ids == MASK], embedded[ids == BLANK] = model.mask, 0
    forward = sasrec if isinstance(model, SASRec) else gru4rec
    return forward(model, embedded + noise, ids != PAD)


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
