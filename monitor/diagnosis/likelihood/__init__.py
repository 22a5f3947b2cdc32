"""This package gets a model's probabilities for given text, from local weights or a server."""
