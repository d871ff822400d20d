"""Plans one `fit`, and keeps and stores what was learned."""
