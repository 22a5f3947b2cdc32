"""This package sends rows of live traffic to a daemon."""
