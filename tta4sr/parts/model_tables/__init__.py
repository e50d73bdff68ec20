"""Parts of a policy that score from the frozen model's answers to one-item histories.

They read no event and no item count, so their tables depend on the weights alone.
"""
