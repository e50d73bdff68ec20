"""Evidence: scores that come from counting a log, with no model."""
