"""Checking an output, alone or against its source, without changing it."""
