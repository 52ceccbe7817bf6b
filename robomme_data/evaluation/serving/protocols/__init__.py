"""The protocols. Each reads one evaluator's messages, and maps its keys to those of a sample.

To add an evaluator, write a module like `openpi.py`, and list its class in `PROTOCOLS` of `conversation.py`.
The list is not here because `rmbench.py` and `robomme_plus.py` run inside their evaluators, without msgpack.
"""
