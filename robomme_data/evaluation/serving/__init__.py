"""Serving a policy to the evaluators of the benchmarks, with its memory intact."""
