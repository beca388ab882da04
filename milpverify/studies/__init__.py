"""Questions that are made of many queries: cross-checking another tool, and timing against size."""
