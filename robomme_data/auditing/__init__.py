"""Whether a task needs memory, and whether its answer can be had without it. A file for each check."""
