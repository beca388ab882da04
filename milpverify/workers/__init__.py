"""Processes, deadlines and the cluster. They run any job, and know nothing of how it is solved."""
