"""This package tests an endpoint against its history, with one reply for each observation.

The null hypothesis is that no set of scores has a rate more than epsilon above any earlier rate of
that set. `family` has the sets, `bounds` bounds their lowest rates, and `bets` looks for a rise.
"""
