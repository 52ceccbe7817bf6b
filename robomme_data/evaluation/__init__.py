"""Evaluate a policy: on recordings, in a benchmark's closed loop, and from result files."""
