"""Trains a built-in backbone: batches, losses, the loop and its checkpoints."""
