"""What every table of a task spec has in common."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, model_validator

from robomme_data.errors import UsageError, plain_scalar, unknown_choice


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


Events = Annotated[tuple[str, ...], Field(min_length=1)]


class Rung(Section):
    score: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    needs: Events  # all of them, in any order


class Ending(Section):
    """After any of the events `on`, nothing more counts. The rule lapses once `until` has happened."""

    on: Events
    until: str | None = None


class Guesser(Section):
    """The events of a policy that moves perfectly and guesses the order, never using an item twice."""

    before: tuple[str, ...] = ()
    right: Events  # one for each position of the order
    wrong: str
    after: tuple[str, ...] = ()


class Scoring(Section):
    ladder: Annotated[tuple[Rung, ...], Field(min_length=1)]  # the last rung is success
    endings: tuple[Ending, ...] = ()
    guesser: Guesser | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> "Scoring":
        if any(lower.score >= higher.score for lower, higher in pairwise(self.ladder)):
            raise ValueError("the ladder's scores must rise")
        named = [ending.until for ending in self.endings if ending.until]
        if self.guesser:
            named += [*self.guesser.before, *self.guesser.right, self.guesser.wrong, *self.guesser.after]
        if unknown := sorted(set(named) - set(self.events)):
            raise ValueError(f"no rung needs, and no ending is on, {', '.join(unknown)}")
        return self

    @property
    def events(self) -> list[str]:
        groups = [*(rung.needs for rung in self.ladder), *(ending.on for ending in self.endings)]
        return list(dict.fromkeys(event for group in groups for event in group))

    @property
    def scores(self) -> list[float]:
        return [0.0, *(rung.score for rung in self.ladder)]

    def score(self, events: Iterable[str]) -> float:
        """The highest rung reached before an ending. `events` come in the order that they happened."""
        if isinstance(plain_scalar(events), str) or not isinstance(plain_scalar(events), Iterable):
            raise UsageError(f"events must be a list of names, not {events!r}")
        events, known = list(events), self.events
        for event in events:
            if not isinstance(event, str) or event not in known:
                raise unknown_choice("event", event, known)
        happened: set[str] = set()
        for event in events:
            if any(event in ending.on and ending.until not in happened for ending in self.endings):
                break
            happened.add(event)
        return max((rung.score for rung in self.ladder if happened.issuperset(rung.needs)), default=0.0)

    def guessing_odds(self) -> dict[float, Fraction]:
        """The guesser's chance of each score. Empty where the spec describes no guesser."""
        if self.guesser is None:
            return {}
        guesser, odds, right_so_far = self.guesser, defaultdict[float, Fraction](Fraction), Fraction(1)
        positions = len(guesser.right)
        for position in range(positions - 1):  # the last item is the only one left
            items_left = positions - position
            events = [*guesser.before, *guesser.right[:position], guesser.wrong]
            odds[self.score(events)] += right_so_far * (items_left - 1) / items_left
            right_so_far /= items_left
        odds[self.score([*guesser.before, *guesser.right, *guesser.after])] += right_so_far
        return dict(odds)
