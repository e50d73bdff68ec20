"""The commands. A function's signature is its Python API, its flags and its config keys."""
