"""Balance says whether the answers are drawn evenly, and independently of the scene layout.

`statistics.py` has the tests. `check.py` chooses the tests for each answer, and words their verdicts.
"""
