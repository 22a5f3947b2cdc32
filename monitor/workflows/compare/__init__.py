"""This package compares two finished evaluation runs, item by item."""
