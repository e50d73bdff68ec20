"""Models as exporters write them."""

import warnings

import torch
from torch import nn

from tests import plain


def export(module, file, inputs, open_sizes=(0,)):
    """`inputs` maps names to examples. `open_sizes` are the dimensions that may vary."""
    axes = {name: [n for n in open_sizes if n < given.ndim] for name, given in inputs.items()}
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": list(inputs), "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(module.eval(), tuple(inputs.values()), file, **options)
    return file


class Padded(nn.Module):
    """One of our SASRecs as others would write it: 0 is padding, and the last number the mask."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone
        rows = [backbone.table[:1] * 0, backbone.table, backbone.mask[None]]
        self.table = nn.Parameter(torch.cat(rows), requires_grad=False)

    def forward(self, history):
        return plain.sasrec(self.backbone, self.table[history], history != 0) @ self.table.T


def export_sasrec(model, folder):
    """The graph's file, and the lines for --item-ids."""
    example = {"history": torch.ones(2, model.backbone.window, dtype=torch.long)}
    file = export(Padded(model.backbone), folder / "sasrec.onnx", example)
    return file, ["[PAD]", *model.catalogue.ids.to_pylist(), "[MASK]"]


class Shop(nn.Module):
    """A causal model with an MLP head. Padding, which is 0, reaches its output."""

    def __init__(self, items):
        super().__init__()
        self.embedding = nn.Embedding(items + 1, 16)
        self.gru = nn.GRU(16, 16, batch_first=True)
        self.head = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, items + 1))

    def everywhere(self, history):
        return self.head(self.gru(self.embedding(history.long()))[0])

    def forward(self, history):
        return self.everywhere(history)[:, -1]

    def at(self, history, lengths):
        places = (lengths.long().view(-1, 1, 1) - 1).expand(-1, 1, self.head[2].out_features)
        return self.everywhere(history).gather(1, places)[:, 0]


class Calling(nn.Module):
    def __init__(self, module, function):
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *inputs):
        return self.function(self.module, *inputs)
