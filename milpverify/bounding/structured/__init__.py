"""Bounds on a structured circuit, and the smaller circuit of what they leave undecided.

`links` says which rows read which values, and `substitution` follows those links from a batch of neurons, so
that it visits only their receptive fields. `enclosure` holds the bounds, `zonotope` finds some going
forward, and `layers` says which runs when. `remainder` writes rows for what stays undecided, and `lipschitz`
is the last resort in deep circuits.
"""
