"""Task specs: what a task asks a policy to remember, and how to find that in its annotations."""
