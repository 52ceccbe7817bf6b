"""The `convert` command: plan the datasets, encode each episode, and finish the folders.

Start reading at `converter.py`, which calls these steps in order:

1. `selection.py` finds the collections that were asked for.
2. `plan.py` makes a `Plan` for each dataset. `policy_plan.py` decides all that a policy will see.
3. `questions.py`, `preflight.py` and `replacing.py` find reasons to refuse.
4. `scheduler.py` runs the missing `jobs.py` on one of the `engines.py`. Each job leaves a receipt.
5. `finalize.py` makes the tables and cards, and `install.py` puts every file into its folder.
"""
