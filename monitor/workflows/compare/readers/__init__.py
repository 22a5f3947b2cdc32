"""This package reads the results that evaluation tools and people write, as records."""
