"""This package gives history windows to other projects' training loops, and trains our small baselines."""
