"""Training-free evidence: what the training log says of items, without any model."""
