"""Operators, which turn a history into views: altered copies for the model to score."""
