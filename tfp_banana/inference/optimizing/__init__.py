"""The methods that infer by optimising."""
