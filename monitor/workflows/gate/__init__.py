"""A gate from end to end: running it, keeping its pairs, and telling its verdict."""
