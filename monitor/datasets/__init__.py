"""This package reads a file's rows as prompts, pairs, replies or logged conversations."""
