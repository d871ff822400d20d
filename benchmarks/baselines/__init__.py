"""The methods of others that we compare with. BlackJAX and posteriors need `pip install ".[peers]"`."""
