"""This package reads policy files into frozen specs. `load` is the entry, and `policy` the root."""
