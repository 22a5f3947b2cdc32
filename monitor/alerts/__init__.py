"""This package delivers alerts to their receivers."""
