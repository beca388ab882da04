"""Linear and mixed-integer models, and the solvers that they are handed to."""
