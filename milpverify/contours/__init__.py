"""Closed plane curves: tracing them from images, how they lie in an input, and how they deform."""
