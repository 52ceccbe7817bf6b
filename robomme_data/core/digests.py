"""A digest of values. It knows no file, so that the policy's plan may use it."""

import hashlib
import json


def digest_of(*values: object) -> str:
    """A digest of JSON values. Anything else counts by its `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
