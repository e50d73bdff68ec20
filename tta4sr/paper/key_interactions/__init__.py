"""Labels each history's key interactions, by a language model or by the backbone's scores."""
