"""Build and publish the task `recall_order_after_cleanup`.

python builders/recall_order_after_cleanup.py COLLECTION out/ USER --license ID
"""

from recipe import Recipe

NAME = "recall_order_after_cleanup"

if __name__ == "__main__":
    Recipe(NAME, describes_task=lambda spec: spec.name == NAME).main()
