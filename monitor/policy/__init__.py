"""This package makes a policy ready to run, by reading its prompts and building its scorers."""
