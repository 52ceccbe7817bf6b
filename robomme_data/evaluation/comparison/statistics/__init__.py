"""Compute intervals and tests for success that is averaged over seeds, and then over tasks.

Two things are uncertain: which scenes were drawn, and which seeds. The margin for the scenes is that of one
seed's episodes, so that more seeds never count as more episodes. The margin for the seeds is a t interval.
The two margins are added in quadrature. For one seed, each formula reduces to the textbook one that it names.

`weights` gives each episode its weight in a mean, `seed_spread` has the margin for the seeds, `rates` has the
figures of one run, and `difference` has those of two runs.
"""
