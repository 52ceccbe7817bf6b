"""The policy's half of a plan: a dataset's episodes, their order, their columns and their task texts.

It is given recordings, which hold no annotation and no path. So neither can change a policy folder.
"""

import hmac
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from robomme_data.core.digests import digest_of
from robomme_data.core.episode import ColorOrder, Recording, Schema

Position = tuple[int, int]  # of a collection among those given, and of a recording within it

_CONFIG_ENDING = re.compile(
    r"(?<=.)_(demo_(clean|random)[\w-]*|(aloha|arx|franka|piper|ur5)[\w-]*_(clean|randomized)_\d+)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PolicyEpisode:
    position: Position
    task: str  # the instruction that policies get
    key: str  # names its receipt
    label: str  # tells it from the others by content alone, for blinding
    collection: int  # the rank of its collection, by content


@dataclass
class PolicyPlan:
    features: Schema
    clocks: dict[str, Fraction]
    episodes: list[PolicyEpisode] = field(default_factory=list)
    # Those that differ from the recording at another position, and how.
    odd_episodes: list[tuple[Position, Position, str]] = field(default_factory=list)
    odd_collections: list[tuple[Position, Position, str]] = field(default_factory=list)
    uneven_columns: list[str] = field(default_factory=list)  # left out, since only some collections have them


def plan_policy(name: str, collections: Sequence[Sequence[tuple[Recording, ColorOrder]]]) -> PolicyPlan:
    """One dataset from one collection or more, each a list of recordings with their colour orders."""
    extras = [
        set(_most_typical([each for each, _ in collection])[1].features.extras) for collection in collections
    ]
    uneven = set.union(*extras) - set.intersection(*extras)
    plan = PolicyPlan(
        collections[0][0][0].features, {}, uneven_columns=sorted({each.column for each in uneven})
    )
    groups: list[list[tuple[Position, Recording, ColorOrder]]] = []
    for at, collection in enumerate(collections):
        recordings = [recording.without(uneven) for recording, _ in collection]
        typical, standard = _most_typical(recordings)
        groups.append([])
        for index, (recording, (_, order)) in enumerate(zip(recordings, collection, strict=True)):
            if differences := _differences(recording, standard):
                plan.odd_episodes.append(((at, index), (at, typical), differences))
            else:
                recording = replace(recording, instruction=recording.instruction or instruction_from(name))
                groups[-1].append(((at, index), recording, order))
        (first, standard, _), (own, recording, _) = groups[0][0], groups[-1][0]
        if differences := _differences(recording, standard):
            plan.odd_collections.append((own, first, differences))

    # By content: the order of the folders would let a path into the policy folders.
    groups.sort(key=lambda group: [(each.instruction, each.signature, order) for _, each, order in group])
    plan.features = groups[0][0][1].features
    uses: Counter[str] = Counter()  # two collections may hold like episodes, and each needs its own receipt
    for rank, group in enumerate(groups):
        for position, recording, order in group:
            plan.clocks = {**recording.clocks, **plan.clocks}
            key = digest_of(recording.signature, plan.features, order)[:32]
            label = f"{rank if len(groups) > 1 else ''}/{recording.number}"
            receipt = f"{key}-{uses[key]}"
            plan.episodes.append(PolicyEpisode(position, recording.instruction, receipt, label, rank))
            uses[key] += 1
    return plan


def instruction_from(name: str) -> str:
    """For an episode without one. It follows from the dataset's name alone."""
    return _CONFIG_ENDING.sub("", name).replace("_", " ")


def blind_rank(episode: PolicyEpisode, key: str) -> bytes:
    """Orders the episodes by a keyed hash, since a public shuffle would hide nothing."""
    return hmac.digest(key.encode(errors="replace"), episode.label.encode(), "sha256")


def _most_typical(recordings: Sequence[Recording]) -> tuple[int, Recording]:
    """The majority sets the standard, so that the odd episode is named. In a tie, more columns win."""
    kinds = [(each.features, *_rates(each).values()) for each in recordings]
    counts = Counter(kinds)
    return max(
        enumerate(recordings),
        key=lambda each: (
            counts[kinds[each[0]]],
            len(each[1].features.cameras),
            len(each[1].features.extras),
        ),
    )


def _rates(recording: Recording) -> dict[str, Fraction | None]:
    """The clocks that episodes must agree on. That of a side video may be known for only some."""
    return {name: recording.clocks.get(name) for name in ("declared", "sim")}


def _differences(recording: Recording, standard: Recording) -> str:
    def found() -> Iterator[str]:
        yield from recording.features.differences(standard.features)
        for name, rate in _rates(recording).items():
            if rate != (usual := standard.clocks.get(name)):
                yield f"the {name} rate (frequency) is {rate}, not {usual}"
        if recording.pairing != standard.pairing:
            yield f"observation and action are paired {recording.pairing}, not {standard.pairing}"

    return "; ".join(found())
