"""Build and publish RoboMME, with one dataset for each task.

python builders/robomme.py hf://datasets/Yinpei/robomme_data_h5 out/ USER --license ID

The release has one archive for each task. Add --task BinFill to download and build only that task.
"""

from recipe import Recipe

if __name__ == "__main__":
    Recipe("robomme", describes_task=lambda spec: spec.benchmark == "RoboMME").main()
