"""What is made of finished runs: their summaries, and the report."""
