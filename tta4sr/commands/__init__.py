"""One function per command. Its signature is the Python API, the flags and the config keys.

These modules import torch, Ray, MLflow and Polars only inside functions, after the arguments are
checked, so that `--help` and mistakes cost no time.
"""
