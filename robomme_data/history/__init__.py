"""History windows: which past steps a policy sees, and how its inputs are built from them.

Training and rollout run this same code. It needs only NumPy, and Pillow to resize.

A *window* has a fixed number of *slots*. Each slot holds one past step, or padding.
A `Sampler` picks the steps before anything is decoded. An `Assembly` then builds the sample from an
episode's values, which come from a dataset in training and from a `HistoryBuffer` at rollout.
"""

# Importing the built-in samplers registers them, so that they can be found by name.
from robomme_data.history import events, samplers, token_drop  # noqa: F401
