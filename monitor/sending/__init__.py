"""Ways to send rows of live traffic to a daemon."""
