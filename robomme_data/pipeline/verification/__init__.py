"""Check that converted folders are complete, and that their content equals their source's.

`verify.py` plans and runs the checks of `checks.py`. With a source, `matching.py` finds each episode's
origin, `contents.py` compares its tables and pixels, and `labels.py` compares its annotations.
"""
