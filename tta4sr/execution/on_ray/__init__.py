"""The executor for Ray. This is the only package that imports Ray."""
