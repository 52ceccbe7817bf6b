"""The parts of a task spec that fill the tables `answers` and `recalls`."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

SLOT_ORDER = "slot_order"  # the answer that a rule with `slots` adds

Kind = Literal["class", "sequence", "point", "count"]
ClueName = Literal["length", "segment counts", "instruction", "episode number", "state", "pixels"]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from error
    return pattern


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _paired(value: Any) -> Any:
    return list(value.items()) if isinstance(value, dict) else value


_Item = TypeVar("_Item")
OneOrMore = Annotated[tuple[_Item, ...], BeforeValidator(_listed)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]  # searched for, ignoring case
Name = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Span(Section):
    """Chooses any number of ranges of steps in an episode. The keys apply in this order."""

    when: Annotated[tuple[tuple[Name, Pattern], ...], BeforeValidator(_paired)] = ()  # field and pattern
    text: Pattern | None = None  # without it all segments, unless there are `steps`
    during: Literal["video", "execution"] | None = None
    merge: StrictBool | Annotated[StrictInt, Field(ge=2)] = False  # all neighbours, or so many at a time
    nth: OneOrMore[StrictInt] = ()  # from 1, or from -1 for the last
    steps: tuple[StrictInt, StrictInt] | None = None  # with `text`, counted from each range's start
    split: Annotated[float, Field(ge=1, le=1000)] = 1  # into equal ranges; a fraction left over is dropped
    part: tuple[float, float] = (0, 1)  # of each range

    @model_validator(mode="after")
    def _is_consistent(self) -> "Span":
        if self.steps and not (self.steps[0] < self.steps[1] and (self.text or self.steps[0] >= 0)):
            raise ValueError("steps must be [start, stop] with 0 <= start < stop")
        if 0 in self.nth:
            raise ValueError("nth counts from 1, or from -1 for the last")
        if not 0 <= self.part[0] < self.part[1] <= 1:
            raise ValueError("part must be [start, stop] with 0 <= start < stop <= 1")
        return self

    @property
    def fixed(self) -> tuple[int, int] | None:
        """Its steps, where they are the same in every episode."""
        return None if self.text else self.steps


class AnswerRule(Section):
    name: Name
    kind: Kind
    field: Name | None = None  # a scene field, or "instruction"
    segments: Span | None = None  # their texts, or where `label` is read
    label: Name | None = None  # a step label
    pattern: Pattern | None = None  # its groups are the value
    each: StrictBool = False  # an answer for each of `segments`, named NAME_1, NAME_2, ...
    choices: tuple[str | StrictInt, ...] = ()  # the possible values, or the items of a sequence
    permutation: StrictBool = False  # the sequence has each of `choices` once, from left to right
    slots: Name | None = None  # a scene field that maps each of `choices` to the slot that it starts in
    even: StrictBool = True  # whether the task draws its values evenly
    intended: OneOrMore[ClueName | Literal["all"]] = ()  # clues that may give it away

    @model_validator(mode="after")
    def _is_consistent(self) -> "AnswerRule":
        if bool(self.field) == bool(self.segments or self.label):
            raise ValueError("give either field, or segments or label")
        if self.each and not (self.segments and self.kind in ("class", "point")):
            raise ValueError("each needs segments, and the kind class or point")
        has_repeats = len(set(self.choices)) < len(self.choices) and not self.permutation
        if self.choices and (self.kind == "point" or len(self.choices) < 2 or has_repeats):
            raise ValueError("choices must be two or more different values, and a point has none")
        if self.permutation and not (self.kind == "sequence" and self.choices):
            raise ValueError("permutation needs choices, and the kind sequence")
        if self.slots and (self.each or self.kind == "count" or not self.choices):
            raise ValueError("slots needs choices, and one class or sequence")
        return self

    def name_of(self, position: int) -> str:
        """The name in the tables of the answer, or of the one at this position (from 0) among `each`."""
        return f"{self.name}_{position + 1}" if self.each else self.name

    def gives(self, name: str) -> bool:
        return bool(re.fullmatch(re.escape(self.name) + (r"_\d+" if self.each else ""), name))


class RecallRule(Section):
    """Each range of `use` needs every range of `cue` that starts before it."""

    answer: Name | None = None
    cue: Annotated[OneOrMore[Span], Field(min_length=1)]
    use: Annotated[OneOrMore[Span], Field(min_length=1)]
    paired: StrictBool = False  # the n-th use needs only the n-th cue
    to_end: StrictBool = False  # one recall: the first cue is needed from the next use to the episode's end

    @model_validator(mode="after")
    def _is_consistent(self) -> "RecallRule":
        if self.paired and self.to_end:
            raise ValueError("give either paired or to_end")
        return self
