"""History windows for other people's training loops, and our own small baselines."""
