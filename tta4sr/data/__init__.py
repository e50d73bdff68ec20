"""Datasets: the k-core of a log, its split, and the folders that hold them."""
