"""From histories to scores, and from scores to ranks or top-k lists."""
