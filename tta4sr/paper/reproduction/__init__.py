"""Rebuilds the paper's tables: their configs, their stored results, and their output files."""
