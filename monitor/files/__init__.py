"""This package reads a file's bytes as rows, in any supported format."""
