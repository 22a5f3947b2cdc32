"""A *witness* is a function g of a score, learned from earlier pairs, with values in [0, 1].

A test bets that g is higher for the candidate than for the reference. Each kind of score has one.
"""
