"""Exact answers about the deformations of a contour. One parameter is traced; several are split."""

from milpverify.search.deformed.classes import class_intervals
from milpverify.search.deformed.methods import decide_deformed, linear_problem, minimize_deformed, prepare

__all__ = ["class_intervals", "decide_deformed", "linear_problem", "minimize_deformed", "prepare"]
