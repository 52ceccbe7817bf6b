"""`compare`: from the result files of evaluators to tables with intervals."""
