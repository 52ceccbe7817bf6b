"""A digest of plain values.

This is apart from `files.py` because the policy's half of a plan may not import anything that handles paths.
"""

import hashlib
import json


def digest_values(*values: object) -> str:
    """Return the SHA-256 of the values as JSON, in hexadecimal. Other objects count as their `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
