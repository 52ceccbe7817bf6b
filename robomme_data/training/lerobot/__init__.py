"""This package runs LeRobot's training loop on history windows, and serves the checkpoints.

Start reading at `training.py`. Only `training.py` and `reader.py` need LeRobot in order to be imported.
"""
