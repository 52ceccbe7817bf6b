"""Coverage says whether a history window contains the cue when the policy needs it.

`measure.py` counts the cue frames in a window, with the sampler code that the loader runs. `tables.py` and
`smallest.py` build results from those counts, and `check.py` writes the verdict.
"""
