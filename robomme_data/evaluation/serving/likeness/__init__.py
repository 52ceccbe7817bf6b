"""Compare the first observation of a rollout with the first observations of training.

A *fault* is a mistake in how an evaluator sends its observations, such as swapped colours. The check finds a
fault only if the observation is unlike training, and is like training once that fault is undone. A new scene
is unlike training too, but undoing a fault does not bring it closer. So a new scene does not stop the run.

Start reading in `likeness.py`.
"""

from robomme_data.evaluation.serving.likeness.likeness import compare_with_training

__all__ = ["compare_with_training"]
