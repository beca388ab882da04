"""Proved bounds on the neurons of a circuit."""
