"""Coverage says whether a history window contains enough to answer when the policy has to decide.

A decision is *held* if the window contains a frame of every cue that the decision needs. A task spec makes
each cue so short that any one of its frames is enough: one event of a count, or one item of an order.

`measure.py` counts the cue frames in a window, with the sampler code that the loader runs. `tables.py` and
`smallest.py` build results from those counts. `summary.py` and `check.py` write the verdict.
"""
