"""Look for shortcuts: things other than the cue from which a policy could predict the answer.

A *candidate shortcut* is one such thing, for example the episode's length or the robot's state after the
cue. The public table calls it `clue`. The frames are left to the package `visibility`. Each candidate is
tested against each answer, in these steps:

1. `candidates.py` reads the candidate as a matrix with a row of numbers for each episode.
2. `parts.py` splits the answer into parts, because a candidate may reveal only one of them.
3. `columns.py` rescales the matrix, so that outliers and rare values do not hide a pattern.
4. `permutation.py` gives a p-value, by comparing the true answers with shuffled ones.
5. `classifier.py` measures how well the answer can be predicted, so that a user sees the size of the effect.

`detection.py` runs steps 2 to 5 and decides on a result. `check.py` turns the results into verdicts.
"""
