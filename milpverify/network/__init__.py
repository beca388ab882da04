"""Networks as plain data: the DAG of primitives and the circuit that it compiles to."""
