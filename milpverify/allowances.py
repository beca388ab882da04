"""Every allowance for rounding on which a proof rests, with its derivation."""

ROW_ROUNDING = 1e-14
"""A coefficient of a linear program takes at most a few float64 operations, and each errs by 2^-53 of its
result. This share, about 90 such errors, widens the row."""
