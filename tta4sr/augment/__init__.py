"""Operators that turn histories into views, and the policies that name them."""
