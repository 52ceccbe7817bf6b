"""The clues that a policy without memory might go by, each as a row of numbers per episode."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robomme_data.answers.reader import PolicyReader, not_applicable, spread
from robomme_data.answers.task import Task, with_recalls

Codes = NDArray[np.intp]  # 0, 1, 2, ...

_SHORT_PERIODS, _LONGEST_PERIOD = range(2, 13), 120
_MAX_SEGMENTS = 500
_STATE_STEPS, _PIXEL_STEPS = 32, 4
_COARSE_SIZE = (16, 12)
_STATE_NOISE, _PIXEL_NOISE = 1e-4, 2.0
_WORD = re.compile(r"[^\W_\u2190-\U0010ffff]+|[\u2190-\U0010ffff]")  # symbols and CJK go one by one
_MAX_TERMS, _MAX_PLACES, _MAX_NUMBERS = 2000, 100, 4
_Words = tuple[str, ...]


@dataclass(frozen=True)
class Clue:
    episodes: Sequence[int]  # those asked for that have it
    values: NDArray[np.float64]  # a row each
    noise: float = 0  # differences this small are rounding, which no policy could use
    is_exact: bool = False  # it is no measurement, so its values have no spread


def _length(task: Task, episodes: Sequence[int]) -> Clue:
    return Clue(episodes, task.episodes.loc[episodes, ["length"]].to_numpy(float))


def _segment_counts(task: Task, episodes: Sequence[int]) -> Clue:
    """How many segments there are, and the frames of each before recall. Later ones follow the answer."""
    segments, rows = task.analysis.segments, dict[int, list[int]]()
    segments = segments[segments["episode_index"].isin(episodes)]
    frames = (segments["stop"] - segments["start"]).to_numpy()
    stops = segments["stop"].to_numpy()
    for episode, own in segments.groupby("episode_index").indices.items():
        first = task.first_decisions.get(episode)
        earlier = frames[own[stops[own] <= first.use.start]] if first else []
        rows[int(episode)] = [len(own), len(earlier), *earlier[:_MAX_SEGMENTS]]
    if not rows:
        raise not_applicable(task.analysis, "the episodes have no segments")
    width = max(map(len, rows.values()))
    return Clue(list(rows), np.array([row + [0] * (width - len(row)) for row in rows.values()], float))


def _instruction(task: Task, episodes: Sequence[int]) -> Clue:
    items = {str(item) for each in task.answers for item in each.rule.choices}
    for answer in filter(lambda each: each.rule.kind == "sequence", task.answers):
        items |= {str(item) for value in answer.by_episode.values() for item in value}
    texts = [task.analysis.info.episodes[episode].task for episode in episodes]
    columns = _text_columns(texts, items)
    if any(each.rule.kind in ("point", "count") for each in task.answers):
        columns = np.hstack([columns, _number_columns(texts)])
    return Clue(episodes, columns, is_exact=True)


def _episode_number(_: Task, episodes: Sequence[int]) -> Clue:
    """The number shows a drift, and its remainders show answers that were dealt in turn."""
    numbers = np.array(episodes)
    remainders = [numbers % period for period in range(2, min(numbers.max(), _LONGEST_PERIOD) + 1)]
    turns = [numbers % period == turn for period in _SHORT_PERIODS for turn in range(period)]
    return Clue(episodes, np.stack([numbers, *remainders, *turns], axis=1).astype(float), is_exact=True)


def _state(task: Task, episodes: Sequence[int]) -> Clue:
    gaps, policy = _gaps(task, episodes), PolicyReader(task.analysis)
    rows = [policy.states(episode, spread(gap, _STATE_STEPS)).ravel() for episode, gap in gaps.items()]
    return Clue(list(gaps), np.array(rows, float), _STATE_NOISE)


def _pixels(task: Task, episodes: Sequence[int]) -> Clue:
    gaps, policy = _gaps(task, episodes), PolicyReader(task.analysis)
    rows = [
        [
            np.asarray(Image.fromarray(frame).resize(_COARSE_SIZE, Image.Resampling.BOX))
            for camera in policy.cameras
            for frame in policy.frames(episode, camera, spread(gap, _PIXEL_STEPS))
        ]
        for episode, gap in gaps.items()
    ]
    return Clue(list(gaps), np.array(rows, float).reshape(len(rows), -1), _PIXEL_NOISE)


def _gaps(task: Task, episodes: Sequence[int]) -> dict[int, range]:
    """The steps after the cues and before the first use, in which nothing should show the answer."""
    with_recalls([task])
    first = task.first_decisions
    gaps = {each: first[each].gap for each in episodes if each in first and first[each].gap}
    if not gaps:
        raise not_applicable(task.analysis, "no frame lies between the cue and the recall")
    return gaps


CLUES: dict[str, Callable[[Task, Sequence[int]], Clue]] = {
    "length": _length,
    "segment counts": _segment_counts,
    "instruction": _instruction,
    "episode number": _episode_number,
    "state": _state,
    "pixels": _pixels,
}


def _text_columns(texts: Sequence[str], items: Iterable[str]) -> NDArray[np.float64]:
    """Which text it is, which words and pairs of words it holds, and which word stands in each place.

    Wordings differ in length, so places are also counted among the names of the `items` alone, and among
    the words that every text holds equally often, as the words of an order are.
    """
    worded = [_words(text) for text in texts]
    counts = [Counter(words) for words in worded]
    steady = {word for word, count in counts[0].items() if all(own[word] == count for own in counts)}
    columns = [coded(texts), *_terms(texts, worded), *_places(worded)]
    for kept in ({word for item in items for word in _words(item)}, steady):
        columns += _places([tuple(filter(kept.__contains__, words)) for words in worded])
    return np.stack(columns, axis=1).astype(float)


def _number_columns(texts: Sequence[str]) -> NDArray[np.float64]:
    """The numbers in each text, from the start and from the end. As words, no two of them might be equal."""
    found = [[float(each) for each in re.findall(r"\d{1,9}", text)] for text in texts]
    padding = [0.0] * _MAX_NUMBERS
    return np.array([[*(own + padding)[:_MAX_NUMBERS], *(padding + own)[-_MAX_NUMBERS:]] for own in found])


def _words(text: str) -> _Words:
    return tuple(_WORD.findall(text.casefold()))


def _terms(texts: Sequence[str], worded: Sequence[_Words]) -> Iterator[Codes]:
    terms = [{(text,), *zip(words), *pairwise(words)} for text, words in zip(texts, worded, strict=True)]
    counts = Counter(term for own in terms for term in own)
    varying = [term for term, count in counts.items() if count < len(texts)]
    for term in sorted(varying, key=lambda term: (-counts[term], term))[:_MAX_TERMS]:
        yield np.array([term in own for own in terms], np.intp)


def _places(worded: Sequence[_Words]) -> Iterator[Codes]:
    """All the words together, then each place from the start and from the end."""
    yield coded(worded)
    for place in range(min(max(map(len, worded)), _MAX_PLACES)):
        yield coded(words[place : place + 1] for words in worded)
        yield coded(words[-place - 1 :][:1] if place < len(words) else () for words in worded)


def coded(values: Iterable[Hashable]) -> Codes:
    """Equal values get equal numbers, counted in the order in which they first occur."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)
