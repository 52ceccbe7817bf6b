"""Check whether a task needs memory, and whether a policy could get its answer without memory.

`audit.py` runs the checks of `checks/` and returns a report. `analysis.py` offers the same measurements
as methods that return tables. `viewing/` shows one episode.
"""
