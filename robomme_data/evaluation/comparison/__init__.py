"""Turn the result files of evaluators into tables of success rates and differences.

The data passes through these modules, in this order:

1. `finding` finds the files. `readers` reads those of evaluators, and `user_table` reads a user's CSV or
   JSON Lines. Each gives a list of `EvaluatedEpisode`. `served_results` joins a server's log with the
   evaluator's files.
2. `runs` sorts the episodes into runs and tasks, and `seeds` sorts the episodes of a task into seeds.
3. `success_tables` and `differences` build the DataFrames, with the formulas of `statistics`.
4. `report_tables` rounds them for a reader. `rendering` and `plot` show them, and `result` saves them.
   `submission` writes a leaderboard's table instead.
"""
