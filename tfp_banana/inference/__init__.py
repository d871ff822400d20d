"""The density, the methods that consume it, and the loop that drives them. Nothing here is public."""
