"""Compute a digest of JSON values.

This is not in `files.py`, because the code that plans policy folders must not import anything that handles
paths. A path may reveal an answer.
"""

import hashlib
import json


def digest_values(*values: object) -> str:
    """Return the SHA-256 of the values as JSON, in hexadecimal. Other objects count as their `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
