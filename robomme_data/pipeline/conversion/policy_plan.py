"""Plan what a policy will see: a dataset's episodes, their order, their columns and their instructions.

This module is given only recordings, which hold no annotation and no path. So neither can change a policy
folder. import-linter checks this.
"""

import hmac
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, TypeVar

from robomme_data.core.digests import digest_values
from robomme_data.core.episode import ColorOrder, Extra, Recording, Schema

_Item = TypeVar("_Item")

# This matches the configuration in `lift_pot_demo_randomized` or `lift_pot_aloha-agilex_clean_50`.
_CONFIG_ENDING = re.compile(
    r"(?<=.)_(demo_(clean|random)[\w-]*|(aloha|arx|franka|piper|ur5)[\w-]*_(clean|randomized)_\d+)$",
    re.IGNORECASE,
)


class ColoredRecording(NamedTuple):
    """A recording, and the colour order of its unmarked frames."""

    recording: Recording
    color_order: ColorOrder


class Position(NamedTuple):
    """Where a recording is in the input of `plan_policy`."""

    collection: int
    episode: int

    def pick(self, collections: Sequence[Sequence[_Item]]) -> _Item:
        """Return the item at this position of lists that are arranged like that input."""
        return collections[self.collection][self.episode]


class RecordingMismatch(NamedTuple):
    """How the recording at `position` differs from the one at `reference`."""

    position: Position
    reference: Position
    differences: str


@dataclass(frozen=True)
class PolicyEpisode:
    """What a policy folder gets of one episode.

    Attributes:
        position: Where its recording is in the input.
        instruction: The text that a policy is given.
        key: The name of its receipt.
        blind_id: A text that no other episode of the dataset has. `--blind` sorts by its hash.
        collection_rank: The number of its collection, when the collections are sorted by content.
    """

    position: Position
    instruction: str
    key: str
    blind_id: str
    collection_rank: int


@dataclass
class PolicyPlan:
    """The columns, clocks and episodes of a dataset, and what did not fit into it.

    Attributes:
        odd_episodes: The episodes that differ from most of their collection. They are left out.
        odd_collections: The collections that differ from the first, and so cannot be merged with it.
        uneven_columns: The columns that are left out because only some collections have them.
    """

    schema: Schema
    clocks: dict[str, Fraction]
    episodes: list[PolicyEpisode]
    odd_episodes: list[RecordingMismatch]
    odd_collections: list[RecordingMismatch]
    uneven_columns: list[str]


class _Candidate(NamedTuple):
    """A recording as the dataset would hold it."""

    position: Position
    recording: Recording
    color_order: ColorOrder


def plan_policy(fallback_instruction: str, collections: Sequence[Sequence[ColoredRecording]]) -> PolicyPlan:
    """Plan a dataset from one or more collections, none of which is empty."""
    uneven_extras = _find_uneven_extras(collections)
    groups = []  # A group holds the accepted episodes of one collection.
    odd_episodes = []
    for number, collection in enumerate(collections):
        candidates = [
            _Candidate(Position(number, episode), recording.without(uneven_extras), color_order)
            for episode, (recording, color_order) in enumerate(collection)
        ]
        typical = candidates[_find_most_typical([candidate.recording for candidate in candidates])]
        mismatches = _find_mismatches(candidates, typical)
        odd_episodes += mismatches
        odd_positions = {mismatch.position for mismatch in mismatches}
        accepted = [candidate for candidate in candidates if candidate.position not in odd_positions]
        groups.append([_with_instruction(candidate, fallback_instruction) for candidate in accepted])

    representatives = [group[0] for group in groups]
    odd_collections = _find_mismatches(representatives, representatives[0])

    groups.sort(key=_describe_content)  # The order of the folders would let a path change a policy folder.
    candidates = [candidate for group in groups for candidate in group]
    schema = candidates[0].recording.schema
    clocks: dict[str, Fraction] = {}
    for candidate in candidates:
        clocks = {**candidate.recording.clocks, **clocks}  # The first episode that has a clock sets it.
    return PolicyPlan(
        schema=schema,
        clocks=clocks,
        episodes=_make_episodes(groups, schema),
        odd_episodes=odd_episodes,
        odd_collections=odd_collections,
        uneven_columns=sorted({extra.column for extra in uneven_extras}),
    )


def make_fallback_instruction(name: str) -> str:
    """Return the instruction of an episode that has none: "lift pot" for `lift_pot_demo_randomized`."""
    return _CONFIG_ENDING.sub("", name).replace("_", " ")


def make_blind_sort_key(episode: PolicyEpisode, key: str) -> bytes:
    """Return a keyed hash to sort the episodes by. A shuffle that anyone can repeat would hide nothing."""
    return hmac.digest(key.encode(errors="replace"), episode.blind_id.encode(), "sha256")


def _find_uneven_extras(collections: Sequence[Sequence[ColoredRecording]]) -> set[Extra]:
    """Return the extra columns that some collections have and others lack."""
    extras = []
    for collection in collections:
        recordings = [item.recording for item in collection]
        typical = recordings[_find_most_typical(recordings)]
        extras.append(set(typical.schema.extras))
    return set.union(*extras) - set.intersection(*extras)


def _find_most_typical(recordings: Sequence[Recording]) -> int:
    """Return the index of the first recording that is like the majority. In a tie, more columns win."""
    forms = [
        (recording.schema, recording.pairing, *_get_shared_rates(recording).values())
        for recording in recordings
    ]
    counts = Counter(forms)

    def score(index: int) -> tuple[int, int, int]:
        schema = recordings[index].schema
        return counts[forms[index]], len(schema.cameras), len(schema.extras)

    return max(range(len(recordings)), key=score)


def _get_shared_rates(recording: Recording) -> dict[str, Fraction | None]:
    """Return the clocks that all episodes must agree on. The video clock may be known for only some."""
    return {name: recording.clocks.get(name) for name in ("declared", "sim")}


def _find_mismatches(candidates: Sequence[_Candidate], reference: _Candidate) -> list[RecordingMismatch]:
    mismatches = []
    for candidate in candidates:
        if differences := _list_differences(candidate.recording, reference.recording):
            mismatches.append(
                RecordingMismatch(candidate.position, reference.position, "; ".join(differences))
            )
    return mismatches


def _list_differences(recording: Recording, reference: Recording) -> list[str]:
    differences = list(recording.schema.describe_differences(reference.schema))
    for name, rate in _get_shared_rates(recording).items():
        expected = reference.clocks.get(name)
        if rate != expected:
            differences.append(f"the {name} rate (frequency) is {rate}, not {expected}")
    if recording.pairing != reference.pairing:
        differences.append(f"observation and action are paired {recording.pairing}, not {reference.pairing}")
    return differences


def _with_instruction(candidate: _Candidate, fallback: str) -> _Candidate:
    instruction = candidate.recording.instruction or fallback
    return candidate._replace(recording=replace(candidate.recording, instruction=instruction))


def _describe_content(group: Sequence[_Candidate]) -> list[tuple[str, str, str]]:
    return [(item.recording.instruction, item.recording.signature, item.color_order) for item in group]


def _make_episodes(groups: Sequence[Sequence[_Candidate]], schema: Schema) -> list[PolicyEpisode]:
    episodes = []
    occurrences: Counter[str] = Counter()  # Episodes may look alike, and each needs a receipt of its own.
    for rank, group in enumerate(groups):
        blind_prefix = str(rank) if len(groups) > 1 else ""
        for position, recording, color_order in group:
            digest = digest_values(recording.signature, schema, color_order)[:32]
            episode = PolicyEpisode(
                position=position,
                instruction=recording.instruction,
                key=f"{digest}-{occurrences[digest]}",
                blind_id=f"{blind_prefix}/{recording.number}",
                collection_rank=rank,
            )
            episodes.append(episode)
            occurrences[digest] += 1
    return episodes
