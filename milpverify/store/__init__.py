"""Stored runs, which open in every later release and resume where they stopped."""
