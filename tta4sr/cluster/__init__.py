"""Thin Ray wrappers round the core. The only package that imports Ray."""
