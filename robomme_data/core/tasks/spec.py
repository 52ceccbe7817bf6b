"""The fields of a task spec, its scoring rules, and reading one from TOML."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from robomme_data.core.errors import (
    DataError,
    Problem,
    UsageError,
    invalid_fields,
    plain_scalar,
    unknown_choice,
)
from robomme_data.core.files import read_toml
from robomme_data.core.tasks.rules import (
    SLOT_ORDER,
    AnswerRule,
    Name,
    OneOrMore,
    Pattern,
    RecallRule,
    Section,
)
from robomme_data.core.tasks.short_forms import expand_short_forms

Events = Annotated[tuple[str, ...], Field(min_length=1)]


class Recognition(Section):
    """Either sign identifies the task in a folder whose path says nothing."""

    instruction: Pattern | None = None
    scene_keys: tuple[str, ...] = ()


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


def _from_fraction(chance: Any) -> Any:
    if isinstance(chance, str) and re.fullmatch(r"\d{1,9}/[1-9]\d{0,8}", chance):
        return float(Fraction(chance))
    return chance


class TaskSpec(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
    benchmark: str = ""
    suite: str = ""
    memory: str = ""
    video_conditioned: bool = False
    remember: str = ""
    recognition: Recognition = Recognition()
    scoring: Scoring | None = None
    cue_cameras: OneOrMore[Name] = ()  # those that see the cue; without any, all do
    chance: Annotated[float, Field(ge=0, le=1), BeforeValidator(_from_fraction)] | None = None
    unknown: str = ""  # what the files cannot tell
    answers: tuple[AnswerRule, ...] = ()
    recalls: tuple[RecallRule, ...] = ()
    before_cue: str = "wait"  # the name of that phase
    after_cue: str = "delay"  # the name of the phase between a cue and its use

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, content: Any) -> Any:
        return expand_short_forms(content) if isinstance(content, dict) else content

    @model_validator(mode="after")
    def _names_each_answer_once(self) -> "TaskSpec":
        names = [rule.name for rule in self.answers]
        names += [SLOT_ORDER for rule in self.answers if rule.slots]
        if sum(bool(rule.slots) for rule in self.answers) > 1:
            raise ValueError("only one answer may have slots")
        if sum(rule.permutation for rule in self.answers) > 1:
            raise ValueError("only one answer may be a permutation")
        for rule in self.answers:
            if sum(name == rule.name or rule.gives(name) for name in names) > 1:
                raise ValueError(f"two answers are named {rule.name}")
        if unknown := [rule.answer for rule in self.recalls if rule.answer not in (None, *names)]:
            raise ValueError(f"a recall names the answer {unknown[0]}, which no [[answers]] has")
        return self

    @model_validator(mode="after")
    def _guesses_every_item(self) -> "TaskSpec":
        guesser = self.scoring.guesser if self.scoring else None
        if guesser and self.order and len(guesser.right) != len(self.order.choices):
            raise ValueError("scoring.guesser.right needs one event for each item of the order")
        return self

    @property
    def chance_rate(self) -> float | None:
        """How often a policy succeeds that moves perfectly and remembers nothing. None where unknown."""
        if self.scoring and self.scoring.guesser:
            return float(self.scoring.guessing_odds().get(self.scoring.scores[-1], 0))
        return self.chance

    @property
    def order(self) -> AnswerRule | None:
        """The answer that is an order of all its choices."""
        return next((rule for rule in self.answers if rule.permutation), None)

    def shows_cue(self, cameras: Iterable[str]) -> bool:
        return not self.cue_cameras or not set(self.cue_cameras).isdisjoint(cameras)

    def matches_instruction(self, instruction: str) -> bool:
        pattern = self.recognition.instruction
        return bool(pattern and re.search(pattern, instruction, re.IGNORECASE))

    def matches_scene(self, keys: set[str]) -> bool:
        return bool(self.recognition.scene_keys) and keys >= set(self.recognition.scene_keys)


def load_spec(path: Path) -> TaskSpec:
    try:
        return TaskSpec.model_validate(read_toml(path))
    except OSError as error:
        raise DataError(Problem(path, f"cannot read the task spec ({error.strerror})")) from error
    except ValidationError as error:
        raise invalid_fields(path, error) from error
    except ValueError as error:
        raise DataError(Problem(path, f"not valid TOML in UTF-8 ({error})")) from error


@cache
def _built_in() -> list[TaskSpec]:
    return list(map(load_spec, sorted(Path(__file__).parent.glob("*/*.toml"))))


@cache
def built_in_specs() -> dict[str, TaskSpec]:
    """By name. Where two benchmarks share a name, as for cover_blocks, it is RMBench's task."""
    specs: dict[str, TaskSpec] = {}
    for spec in _built_in():
        specs.setdefault(spec.name, spec)
    return specs


def built_in_spec(name: str, benchmark: str) -> TaskSpec | None:
    return next((spec for spec in _built_in() if (spec.name, spec.benchmark) == (name, benchmark)), None)


def stored_spec(content: dict[str, Any]) -> TaskSpec:
    """The spec of an analysis folder. Format 1 stored the built-in specs before they had their rules."""
    spec = TaskSpec.model_validate(content)
    built_in = built_in_spec(spec.name, spec.benchmark)
    if "recalls" in content or not built_in:
        return spec
    if (spec.answers, spec.recalls) not in (((), ()), (built_in.answers, built_in.recalls)):
        return spec  # a user's own, under a built-in name
    return built_in.model_copy(update={key: getattr(spec, key) for key in spec.model_fields_set})
