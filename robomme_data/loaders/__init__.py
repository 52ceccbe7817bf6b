"""Readers of the policy folders."""
