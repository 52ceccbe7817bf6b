"""Conversion: plan, map over episodes, finalize."""
