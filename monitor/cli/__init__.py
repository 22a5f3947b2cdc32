"""This package parses arguments and prints. Heavy imports stay inside the commands."""
