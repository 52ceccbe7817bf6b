"""Speed benchmarks, for Linux. docs/performance.md has their commands, their method and their results."""
