"""Check whether the answers are drawn evenly, and independently of the scene layout.

`statistics.py` has the tests. `check.py` chooses the tests for each answer, and writes their verdicts.
"""
