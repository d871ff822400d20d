"""The algebra of low-rank Gaussians, on plain tensors."""
