"""This package holds the statistical tests. It computes, and reads no file and no clock.

The null hypothesis is that the candidate's scores are within epsilon of the reference's. A test
begins with a wealth of 1, and before each pair stakes a part of it on the candidate's differing
by more. Under the null no bet can expect to win, so wealth is an e-value at every moment, and it
ever reaches `1 / alpha` with a chance of at most alpha. The test then *fires*. A bet depends on
earlier pairs only, so bad learning can delay an alert, but cannot cause a false one.

Read `wealth`, `witnesses/base` and `witness_test` first. `policy_test` is the way in for a round,
and `shift_test` for users. `compare` has its fixed-sample statistics in `paired`, `yes_no`,
`signs`, `noise` and `verdicts`. Throughout, x is the reference's score and y the candidate's.
"""
