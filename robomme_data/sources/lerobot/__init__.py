"""Read datasets in LeRobot's formats v2.0, v2.1 and v3.0, without LeRobot itself.

A dataset has three folders. `meta/` lists the features and the episodes, `data/` has Parquet tables with
one row for each step, and `videos/` has the frames. In v3.0, one table or video may hold several episodes.

`source` is the entry point. It reads each `dataset` in these steps:

1. `info` and `metadata` read `meta/`.
2. `scanning` and `listing` correct the list of episodes by the rows.
3. `layout` chooses the columns that a policy gets, and `copies` recognises the benchmarks' datasets.
4. `tasks` groups the episodes.

`episode` then opens one episode, from its `rows`, `frames` and `labels`.
"""
