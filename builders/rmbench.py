"""Build and publish RMBench, with one dataset for each task.

python builders/rmbench.py hf://datasets/TianxingChen/RMBench/data out/ USER --license ID
"""

from recipe import Recipe

# RMBench's download may hold tasks that have no built-in spec.
FURTHER_TASKS = ("classify_blocks", "place_object_box", "storage_blocks")

if __name__ == "__main__":
    Recipe(
        "rmbench",
        describes_task=lambda spec: spec.benchmark == "RMBench" and spec.suite != "custom",
        tasks_without_a_spec=FURTHER_TASKS,
    ).main()
