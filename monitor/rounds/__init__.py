"""This package runs one round of a policy. Begin with `run.py`, which calls the stages in order."""
