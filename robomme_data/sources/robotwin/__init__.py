"""Read RoboTwin 2.0 and the benchmarks that are built on it: RMBench and RoboDojo."""
