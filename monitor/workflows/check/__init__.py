"""`check` says what a policy can catch, what it costs, and whether its endpoints work."""
