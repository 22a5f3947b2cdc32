"""This package exports Prometheus series, which it reads from committed data."""
