"""Heuristics that find witnesses, and the polish that makes them locally optimal. They prove nothing."""
