"""Each protocol here reads one evaluator's messages, and maps its keys to those of a sample.

To add an evaluator, write a module like `openpi.py`, and list its class in `PROTOCOLS` of `conversation.py`.
The list is not here because `rmbench.py`, which runs inside the evaluator, must import without msgpack.
"""
