"""The section `[scoring]` of a task spec, which turns the events of an episode into a score.

An *event* is a name that an evaluator logs when something happens, such as "all_in_bin".
"""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from typing import Annotated

from pydantic import Field, model_validator

from robomme_data.core.errors import make_choice_error
from robomme_data.core.tasks.rules import SpecSection

_Events = Annotated[tuple[str, ...], Field(min_length=1)]


class PartialScore(SpecSection):
    """A score that an episode earns once all the events in `needs` have happened, in any order."""

    score: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    needs: _Events


class Ending(SpecSection):
    """A rule that ends the scoring at any of the events in `on`, unless `until` has already happened."""

    on: _Events
    until: str | None = None


class Guesser(SpecSection):
    """The events of a policy that moves perfectly and guesses the order, never using an item twice.

    Attributes:
        before: The events before the first guess.
        right: The event of a right guess, for each position of the order.
        wrong: The event of a wrong guess.
        after: The events after the last right guess.
    """

    before: tuple[str, ...] = ()
    right: _Events
    wrong: str
    after: tuple[str, ...] = ()


class Scoring(SpecSection):
    """The rules by which a task scores an episode.

    Attributes:
        ladder: The partial scores, from low to high. The last one means success.
        endings: The events after which nothing more counts.
        guesser: The events of a policy without memory, from which the chance rate follows.
    """

    ladder: Annotated[tuple[PartialScore, ...], Field(min_length=1)]
    endings: tuple[Ending, ...] = ()
    guesser: Guesser | None = None

    @model_validator(mode="after")
    def _require_rising_scores(self) -> "Scoring":
        if any(lower.score >= higher.score for lower, higher in pairwise(self.ladder)):
            raise ValueError("the scores in ladder must rise")
        return self

    @model_validator(mode="after")
    def _require_known_events(self) -> "Scoring":
        mentioned = {ending.until for ending in self.endings if ending.until}
        if self.guesser:
            mentioned.update(self.guesser.before, self.guesser.right, self.guesser.after)
            mentioned.add(self.guesser.wrong)
        unknown = sorted(mentioned.difference(self.events))
        if unknown:
            raise ValueError(f"no `needs` in ladder and no `on` in endings lists {', '.join(unknown)}")
        return self

    @property
    def events(self) -> list[str]:
        """Every event that changes the score, each listed once."""
        events: list[str] = []
        for partial_score in self.ladder:
            events += partial_score.needs
        for ending in self.endings:
            events += ending.on
        return list(dict.fromkeys(events))

    @property
    def scores(self) -> list[float]:
        """Every score that an episode can get, from 0 up to the score of success."""
        return [0.0, *(partial_score.score for partial_score in self.ladder)]

    def score(self, events: Iterable[str]) -> float:
        """Return the highest score earned before an ending. The events come in the order of time."""
        events = list(events)
        known_events = self.events
        for event in events:
            if event not in known_events:
                raise make_choice_error("event", event, known_events)
        happened: set[str] = set()
        for event in events:
            if any(event in ending.on and ending.until not in happened for ending in self.endings):
                break
            happened.add(event)
        earned = [partial.score for partial in self.ladder if happened.issuperset(partial.needs)]
        return max(earned, default=0.0)

    def compute_guessing_odds(self) -> dict[float, Fraction]:
        """Return the guesser's probability of each score. The result is empty if there is no guesser.

        With 3 items, the first guess is wrong with probability 2/3, the second is the first wrong one with
        probability 1/6, and all are right with probability 1/6.
        """
        guesser = self.guesser
        if guesser is None:
            return {}
        odds = defaultdict[float, Fraction](Fraction)
        all_right_so_far = Fraction(1)
        item_count = len(guesser.right)
        # The last guess cannot be wrong, because only one item is left.
        for position in range(item_count - 1):
            items_left = item_count - position
            score = self.score([*guesser.before, *guesser.right[:position], guesser.wrong])
            odds[score] += all_right_so_far * (items_left - 1) / items_left
            all_right_so_far /= items_left
        top_score = self.score([*guesser.before, *guesser.right, *guesser.after])
        odds[top_score] += all_right_so_far
        return dict(odds)
