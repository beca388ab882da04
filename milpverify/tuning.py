"""Values that were found by measurement. They bear on speed and on the heuristics' luck, never on a proof.

Code reads each as `tuning.NAME` when it is used, so that an experiment can change it. A module that defines a
kernel must not import this one, or every change here would compile that kernel again.
"""

# Ranges of outputs

RANGE_PROBES = 3
"""After each better value of an output, the interval that is left is halved this many times."""

RANGE_PROBE_SECONDS = 0.02
"""The time limit of each of those searches."""
