"""Samples, labels, weights and ranges, from tables as people save them and from NumPy's files."""

from milpverify.formats.tables.names import input_names
from milpverify.formats.tables.samples import Samples, as_samples, read_samples
from milpverify.formats.tables.vectors import read_ranges, read_vector

__all__ = ["Samples", "as_samples", "input_names", "read_ranges", "read_samples", "read_vector"]
