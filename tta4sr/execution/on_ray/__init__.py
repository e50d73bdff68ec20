"""How RayExecutor does its work. This is the only package that imports Ray."""
