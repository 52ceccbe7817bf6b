"""Texts as rows of numbers, in which a statistical test can see an order that a text spells out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from robomme_data.answers.parts import Codes, coded

_WORD = re.compile(r"[^\W_\u2190-\U0010ffff]+|[\u2190-\U0010ffff]")  # symbols and CJK go one by one
_MAX_TERMS, _MAX_PLACES = 2000, 100

_Words = tuple[str, ...]


def text_columns(texts: Sequence[str], items: Iterable[str]) -> NDArray[np.float64]:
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
