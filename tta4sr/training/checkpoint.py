"""Saves and restores a training run's whole state, as one atomically replaced file."""

import json
from dataclasses import asdict

import safetensors.torch
import torch

from tta4sr import storage
from tta4sr.training.curve import Point
from tta4sr.training.loop import Trainer


def save(trainer: Trainer, location: str) -> None:
    curve = bytearray(json.dumps([asdict(point) for point in trainer.curve]).encode())
    tensors = {name: tensor.cpu().contiguous() for name, tensor in trainer.state().items()}
    tensors["curve.json"] = torch.frombuffer(curve, dtype=torch.uint8)
    with storage.writing(location) as path:
        try:
            safetensors.torch.save_file(tensors, path)
        except safetensors.SafetensorError as error:  # how it reports a full disk
            raise OSError(str(error)) from error


def restore(trainer: Trainer, location: str) -> None:
    tensors = safetensors.torch.load(storage.read_bytes(location))
    for name, tensor in trainer.state().items():
        tensor.copy_(tensors[name])
    curve = json.loads(tensors["curve.json"].numpy().tobytes())
    trainer.curve = [Point(**point) for point in curve]
