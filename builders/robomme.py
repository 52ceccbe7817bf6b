"""RoboMME's tasks, one dataset each.

python builders/robomme.py hf://datasets/Yinpei/robomme_data_h5 out/ USER --license ID

The release is an archive for each task. Add --task BinFill to fetch and build only that one.
"""

from recipe import Recipe

if __name__ == "__main__":
    Recipe("robomme", is_about=lambda task: task.benchmark == "RoboMME").main()
