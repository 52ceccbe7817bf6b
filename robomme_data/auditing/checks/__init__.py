"""The checks of the audit. A check is a function that adds verdicts to a report, and `audit.py` lists them.

`copies.py` is the smallest example. A large check has a folder, in which `check.py` has its verdicts.
"""
