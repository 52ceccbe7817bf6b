"""RMBench's own tasks, one dataset each.

python builders/rmbench.py hf://datasets/TianxingChen/RMBench/data out/ USER --license ID
"""

from recipe import Recipe

# RMBench's download may hold tasks that have no built-in spec.
FURTHER_TASKS = ("classify_blocks", "place_object_box", "storage_blocks")

if __name__ == "__main__":
    Recipe(
        "rmbench",
        is_about=lambda task: task.benchmark == "RMBench" and task.suite != "custom",
        tasks_without_a_spec=FURTHER_TASKS,
    ).main()
