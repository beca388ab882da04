"""Semidefinite bounds: the Shor relaxation of a branch, conditioned on the violation.

`low_rank` searches for multipliers in float32, and proves nothing. `terms` makes them a quadratic for each
variable, and `elimination` proves what the sum of those gives. `rounds` chooses what to bound, and `plan`
says what that will cost. docs/bounds.md derives the method.
"""
