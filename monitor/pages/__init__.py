"""This package renders pages, charts and Markdown."""
