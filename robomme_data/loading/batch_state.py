"""The state of `Batches` in a checkpoint, and the check that it belongs to the same samples.

    {"epoch": 3, "position": 640, "facts": {"seed": "0", "stride": "1", "weights": "null", ...}}

`position` counts the samples of the epoch that all ranks together have received. The *facts* are whatever
decides the samples and their order. They name no path, so a dataset may be moved or copied.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sampler
from robomme_data.loading.samples import SampleReader

# The first two change only the speed. A function cannot be compared between processes. The last two can be
# spelled in several ways, so their effects are compared.
_UNCOMPARED_OPTIONS = ("threads", "cache_mb", "transform", "clock", "action_fps")
_MAX_FACT_LENGTH = 60  # A longer fact is stored as its digest.
_DIGEST_PREFIX = "digest "


class BatchState(BaseModel):
    """The content of `Batches.state_dict`. Checkpoints store these fields by name, so never rename one."""

    epoch: Annotated[int, Field(ge=0)]
    position: Annotated[int, Field(ge=0)]
    facts: Annotated[dict[str, str], Field(min_length=1)]

    @classmethod
    def read(cls, state: object, facts: Mapping[str, str]) -> "BatchState":
        """Return a saved state, or raise `UsageError` if it is not a state with these facts."""
        try:
            saved = cls.model_validate(state)
        except ValidationError:
            raise UsageError("load_state_dict takes what state_dict() of batches has returned") from None
        # A state from an earlier release lacks the facts that were added since.
        differences = [
            _describe_difference(name, fact, facts.get(name, "unknown"))
            for name, fact in saved.facts.items()
            if fact != facts.get(name)
        ]
        if differences:
            raise UsageError(
                f"this state is from other batches: {'; '.join(differences)}. "
                "To continue with these batches, call set_epoch in place of load_state_dict"
            )
        return saved


def describe_windows(reader: SampleReader, episodes: Sequence[int]) -> dict[str, object]:
    """Return the values that decide the samples of some windows."""
    options = {name: value for name, value in reader.options if name not in _UNCOMPARED_OPTIONS}
    options["instruction seed"] = options.pop("seed")
    labels = reader.episodes.labels or []
    return options | {
        "history": _describe_sampler(reader.options.history),
        "clock": [str(assembly.clock) for assembly in reader.assemblies],
        "action_fps": [str(assembly.clock / assembly.pace) for assembly in reader.assemblies],
        "datasets": [store.fingerprint for store in reader.episodes.stores],
        "features": [store.fingerprint for store in reader.episodes.feature_stores],
        "labels": [dataset_labels.folder.manifest.labels for dataset_labels in labels],
        "episodes": list(episodes),
    }


def format_facts(values: Mapping[str, object]) -> dict[str, str]:
    """Return each value as a short text, which every checkpoint format can store."""
    facts = {}
    for name, value in values.items():
        # The last digits of a measured mean or std can differ between processors, so floats are rounded.
        rounded: Any = json.loads(json.dumps(value), parse_float=lambda number: float(np.float32(number)))
        text = json.dumps(rounded, sort_keys=True)
        facts[name] = text if len(text) <= _MAX_FACT_LENGTH else _DIGEST_PREFIX + digest_values(text)[:16]
    return facts


def _describe_sampler(history: Sampler | None) -> object:
    if history is None:
        return None
    with suppress(UsageError):  # A user's sampler may have settings that JSON cannot hold.
        return json.loads(history.to_json())
    return type(history).__name__


def _describe_difference(name: str, saved: str, current: str) -> str:
    if saved.startswith(_DIGEST_PREFIX) or current.startswith(_DIGEST_PREFIX):
        return f"it has other {name}"
    return f"{name} was {saved} and is now {current}"
