"""Scorers turn a reply into a number. To add one, read `base.Scorer`, and then `registry`."""
