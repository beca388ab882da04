"""VNN-LIB 1.0, and 2.0 for one network."""

from milpverify.formats.vnnlib.goals import parse_goal
from milpverify.formats.vnnlib.reader import Property, parse_property, read_property
from milpverify.formats.vnnlib.writer import write_property

__all__ = ["Property", "parse_goal", "parse_property", "read_property", "write_property"]
