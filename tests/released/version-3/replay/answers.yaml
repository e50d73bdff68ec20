{"model_blend": ["forward", "backward", "similar", "cosine", "prior"]}
