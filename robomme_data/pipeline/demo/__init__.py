"""Draw a synthetic stand-in for the `recall_order_after_cleanup` collection.

`scenes.py` decides what happens in an episode, `drawing.py` draws the frames, and `collection.py` writes the
files. `demo.py` then converts and audits them.
"""
