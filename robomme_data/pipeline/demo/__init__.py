"""Draw a synthetic stand-in for the `recall_order_after_cleanup` collection.

`scenes.py` decides what happens in an episode, and `drawing.py` draws the frames. `episode_files.py` writes
one episode, and `collection.py` all of them with their sidecar files. `demo.py` converts and audits them.
"""
