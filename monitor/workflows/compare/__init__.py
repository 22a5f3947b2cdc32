"""Comparing two finished evaluation runs, item by item."""
