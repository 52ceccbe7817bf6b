"""One file for each evaluator: its messages, and how its keys map to those of a sample."""
