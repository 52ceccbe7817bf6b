"""Read each candidate shortcut as a matrix with a row of numbers for each episode."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.reader import open_policy_store
from robomme_data.auditing.checks.shortcuts.parts import ClassLabels, encode_labels
from robomme_data.auditing.task import AuditedTask, make_skip_error
from robomme_data.core.spacing import pick_evenly

_MAX_SEGMENTS = 500
_MAX_PERIOD = 120
_SHORT_PERIODS = range(2, 13)

_STATE_STEPS = 32
_STATE_NOISE = 1e-4

_MAX_TERMS = 2000
_MAX_WORD_POSITIONS = 100
_MAX_NUMBERS = 4
# A word is a run of letters and digits. From U+2190 on (symbols, Chinese, Japanese), each character is one.
_WORD = re.compile(r"[^\W_\u2190-\U0010ffff]+|[\u2190-\U0010ffff]")

_Words = tuple[str, ...]


@dataclass(frozen=True)
class Candidate:
    """The numbers of one candidate shortcut.

    Attributes:
        episodes: The episodes that have it.
        values: The numbers, of shape (episodes, columns).
        noise: A difference this small comes from rounding or compression, and no policy could use it.
        is_exact: Whether the numbers are codes or counts that do not scatter as measurements do.
    """

    episodes: Sequence[int]
    values: NDArray[np.float64]
    noise: float = 0
    is_exact: bool = False


def _read_length(task: AuditedTask, episodes: Sequence[int]) -> Candidate:
    return Candidate(episodes, task.episodes.loc[episodes, ["length"]].to_numpy(float))


def _read_segment_counts(task: AuditedTask, episodes: Sequence[int]) -> Candidate:
    """Read the number of segments, the number before the first recall step, and the length of each of those.

    The lengths of later segments are left out. They depend on the answer, because the robot acts on it.
    """
    segments = task.analysis.segments
    segments = segments[segments["episode_index"].isin(episodes)]
    if segments.empty:
        raise make_skip_error(task.analysis, "the episodes have no segments")
    stops = segments["stop"].to_numpy()
    lengths = stops - segments["start"].to_numpy()
    rows = {}
    for episode, indexes in segments.groupby("episode_index").indices.items():
        early_lengths = []
        if decision := task.first_decisions.get(episode):
            is_early = stops[indexes] <= decision.recall_steps.start
            early_lengths = lengths[indexes][is_early].tolist()
        rows[int(episode)] = [len(indexes), len(early_lengths), *early_lengths[:_MAX_SEGMENTS]]
    width = max(len(row) for row in rows.values())
    padded_rows = [row + [0] * (width - len(row)) for row in rows.values()]
    return Candidate(list(rows), np.array(padded_rows, float))


def _read_instruction(task: AuditedTask, episodes: Sequence[int]) -> Candidate:
    texts = [task.analysis.info.episodes[episode].task for episode in episodes]
    values = _encode_texts(texts, _list_item_names(task))
    if any(answer.rule.kind in ("point", "count") for answer in task.answers):
        values = np.hstack([values, _extract_numbers(texts)])
    return Candidate(episodes, values, is_exact=True)


def _read_episode_number(task: AuditedTask, episodes: Sequence[int]) -> Candidate:
    """Read the number, which shows a drift, and its remainders, which show answers that repeat in a cycle."""
    numbers = np.array(episodes)
    columns = [numbers]
    for period in range(2, min(numbers.max(), _MAX_PERIOD) + 1):
        columns.append(numbers % period)
    for period in _SHORT_PERIODS:
        columns += [numbers % period == remainder for remainder in range(period)]
    return Candidate(episodes, np.stack(columns, axis=1).astype(float), is_exact=True)


def _read_state(task: AuditedTask, episodes: Sequence[int]) -> Candidate:
    """Read the robot's state at a few steps after the cue, as (episodes, steps * state dimensions)."""
    gaps = _find_steps_after_cues(task, episodes)
    store = open_policy_store(task.analysis)
    rows = [
        store.tables(episode).state[pick_evenly(gap, _STATE_STEPS)].ravel() for episode, gap in gaps.items()
    ]
    return Candidate(list(gaps), np.array(rows, float), _STATE_NOISE)


def _find_steps_after_cues(task: AuditedTask, episodes: Sequence[int]) -> dict[int, range]:
    """Return the steps between the cues and the first recall step, for each episode that has any."""
    task.require_recalls()
    gaps = {}
    for episode in episodes:
        decision = task.first_decisions.get(episode)
        if decision and decision.steps_after_cues:
            gaps[episode] = decision.steps_after_cues
    if not gaps:
        raise make_skip_error(task.analysis, "no frame lies between the cue and the recall")
    return gaps


# A new candidate also needs its name in `ShortcutName`, so that a task spec can declare it as intended.
CANDIDATE_READERS: dict[str, Callable[[AuditedTask, Sequence[int]], Candidate]] = {
    "length": _read_length,
    "segment counts": _read_segment_counts,
    "instruction": _read_instruction,
    "episode number": _read_episode_number,
    "state": _read_state,
}


def _list_item_names(task: AuditedTask) -> set[str]:
    """Return the name of every choice of an answer, and of every item that occurs in a sequence."""
    items: set[object] = set()
    for answer in task.answers:
        items.update(answer.rule.choices)
        if answer.rule.kind == "sequence":
            items.update(*answer.by_episode.values())
    return {str(item) for item in items}


def _encode_texts(texts: Sequence[str], item_names: Iterable[str]) -> NDArray[np.float64]:
    """Return columns that say which text it is, which terms it has, and which word is at each position.

    "Stack red, blue" and "Please stack red, blue" have the same order at different word positions. So
    positions are also counted among the item names alone, and among the words that every text has equally
    often. The second way finds an order that is written with synonyms of the items.
    """
    word_lists = [_split_words(text) for text in texts]
    columns = [encode_labels(texts), *_mark_terms(texts, word_lists), *_encode_positions(word_lists)]
    item_words = {word for name in item_names for word in _split_words(name)}
    for kept_words in (item_words, _find_steady_words(word_lists)):
        columns += _encode_positions([_keep_words(words, kept_words) for words in word_lists])
    return np.stack(columns, axis=1).astype(float)


def _split_words(text: str) -> _Words:
    return tuple(_WORD.findall(text.casefold()))


def _keep_words(words: _Words, kept_words: set[str]) -> _Words:
    return tuple(word for word in words if word in kept_words)


def _find_steady_words(word_lists: Sequence[_Words]) -> set[str]:
    """Return the words that occur equally often in every text."""
    counters = [Counter(words) for words in word_lists]
    # An item is a pair of a word and its count, so the intersection keeps the counts that all texts share.
    shared_counts = set(counters[0].items()).intersection(*(counter.items() for counter in counters))
    return {word for word, _ in shared_counts}


def _mark_terms(texts: Sequence[str], word_lists: Sequence[_Words]) -> Iterator[ClassLabels]:
    """Yield a column of 0 and 1 for each term that only some texts have, the most frequent first.

    A term is a whole text, a word, or a pair of neighbouring words.
    """
    term_sets = []
    for text, words in zip(texts, word_lists, strict=True):
        single_words = [(word,) for word in words]
        term_sets.append({(text,), *single_words, *pairwise(words)})
    counts = Counter(term for terms in term_sets for term in terms)
    varying_terms = [term for term, count in counts.items() if count < len(texts)]
    varying_terms.sort(key=lambda term: (-counts[term], term))
    for term in varying_terms[:_MAX_TERMS]:
        yield np.array([term in terms for terms in term_sets], np.intp)


def _encode_positions(word_lists: Sequence[_Words]) -> Iterator[ClassLabels]:
    """Yield a column for all the words together, then one for each position from the start and the end."""
    yield encode_labels(word_lists)
    longest = max(len(words) for words in word_lists)
    for position in range(min(longest, _MAX_WORD_POSITIONS)):
        yield encode_labels(words[position] if position < len(words) else None for words in word_lists)
        yield encode_labels(words[-1 - position] if position < len(words) else None for words in word_lists)


def _extract_numbers(texts: Sequence[str]) -> NDArray[np.float64]:
    """Return the first four and the last four numbers of each text, padded with zeros, as (texts, 8).

    As words, "92" and "93" have nothing in common. As numbers, they are close.
    """
    padding = [0.0] * _MAX_NUMBERS
    rows = []
    for text in texts:
        numbers = [float(digits) for digits in re.findall(r"\d{1,9}", text)]
        first_numbers = (numbers + padding)[:_MAX_NUMBERS]
        last_numbers = (padding + numbers)[-_MAX_NUMBERS:]
        rows.append(first_numbers + last_numbers)
    return np.array(rows)
