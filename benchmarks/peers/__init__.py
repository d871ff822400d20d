"""Other libraries' samplers on our target densities. They need `pip install ".[peers]"`."""
