"""Selectors of key interactions: a language model, or the backbone itself."""
