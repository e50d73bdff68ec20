"""Turns other systems' checkpoints into backbones. Only weights are read, never code."""
