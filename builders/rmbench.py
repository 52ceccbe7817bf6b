"""RMBench's own tasks, one data set each.

python builders/rmbench.py hf://datasets/TianxingChen/RMBench/data out/ USER --license ID
"""

from recipe import Recipe

if __name__ == "__main__":
    Recipe("rmbench", is_about=lambda task: task.benchmark == "RMBench" and task.suite != "custom").main()
