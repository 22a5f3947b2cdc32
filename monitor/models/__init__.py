"""This package loads each Hugging Face model once, and shares it among policies."""
