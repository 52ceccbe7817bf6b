"""Evaluating a policy: on recordings, in closed loop, and from result files."""
