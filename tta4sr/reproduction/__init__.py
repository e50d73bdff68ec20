"""The paper's tables: what they need, what is done, and how they are written."""
