"""Questions that a fitted model answers with a table."""
