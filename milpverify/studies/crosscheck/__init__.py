"""Judging the claims of other verifiers and attacks. `planning.crosscheck` is the way in."""
