"""Bounds on a structured circuit, and the smaller circuit of what they leave undecided.

`links` says which rows read which values, and `substitution` follows those links from a batch of neurons, so
that it visits only their receptive fields. `enclosure` goes through the layers, and `remainder` writes rows.
"""
