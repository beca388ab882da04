"""Exact verification and minimal attacks for piecewise-linear neural networks."""
