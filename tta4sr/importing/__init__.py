"""Turns other systems' checkpoints into backbones, and checks them. No code in a file is run."""
