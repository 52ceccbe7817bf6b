"""The long-delay recall task.

python builders/recall_order_after_cleanup.py COLLECTION out/ USER --license ID
"""

from recipe import Recipe

NAME = "recall_order_after_cleanup"

if __name__ == "__main__":
    Recipe(NAME, is_about=lambda task: task.name == NAME).main()
