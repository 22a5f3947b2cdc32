"""This package reads policy files into frozen specs. Start at `load`, and then read `policy`."""
