"""A reader for the result files of each evaluator."""
