"""This package reads the results that evaluation tools and people write, as records.

The readers are tested on the output of lm-eval 0.4.13 and 0.4.5, Inspect AI 0.3.298 and promptfoo
0.126.0, which `make run-fixtures` makes anew.
"""
