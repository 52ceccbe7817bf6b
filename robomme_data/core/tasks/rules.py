"""The sections `[[answers]]` and `[[recalls]]` of a task spec, which fill the tables of the same names.

An *answer* is a value that the policy must remember. A *recall* is a cue, which is a range of steps that
shows the answer, together with the *recall steps* that need it. Specs and tables call those steps `use`.
Any one frame of a cue must be enough. So each event of a count, and each item of an order, is its own cue.

The field names are the keys of the TOML file, and analysis folders store them.
"""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictBool,
    StrictInt,
    model_validator,
)

# A rule with `slots` adds an answer of this name: the start position of each item, in the answer's order.
SLOT_ORDER = "slot_order"

AnswerKind = Literal["class", "sequence", "point", "count"]
ShortcutName = Literal["length", "segment counts", "instruction", "episode number", "state", "pixels"]


def _require_regular_expression(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from error
    return pattern


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _table_to_pairs(value: Any) -> Any:
    return list(value.items()) if isinstance(value, dict) else value


_Item = TypeVar("_Item")
OneOrMore = Annotated[tuple[_Item, ...], BeforeValidator(_wrap_in_list)]
Name = Annotated[str, Field(min_length=1)]
# A pattern may match anywhere in a text, and letter case is ignored.
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_require_regular_expression)]


class SpecSection(BaseModel):
    """The base of every section of a task spec. It refuses unknown keys, so that a typo is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class SpanRule(SpecSection):
    """A rule that selects any number of ranges of steps in an episode. Its keys apply in the order below.

    Attributes:
        when: Pairs of a scene field and a pattern. The span selects nothing unless all of them match.
        field: Selects the steps that the scene gives. One field holds [start, stop], or a list of such
            pairs. Two fields hold the start and the stop.
        text: Selects the segments whose text matches. Without `field`, `text` and `steps`, all are selected.
        during: Keeps the ranges that end in the video demonstration, or those that end after it.
        merge: Joins neighbouring segments: all of them if true, or this many at a time.
        nth: Keeps the ranges with these numbers. The first is 1, and the last is -1.
        until: Extends each range to the end of the next segment whose text matches.
        segments: Like `steps` with `text`, but counted in segments. (1.5, 2.5) runs from the middle of a
            range's second segment to the middle of its third. It ends with the stage that `during` names.
        steps: Without `text`, these steps of the episode. With `text`, these steps from each range's start.
        stop_at: A scene field that holds a step, at which every range ends at the latest. It may be missing.
        split: Cuts each range into this many equal ranges. A fraction that is left over is dropped.
        every: Cuts each range into ranges of this many steps. The steps that are left over are dropped.
        part: Keeps this share of each range. For example, (0.5, 1) keeps the second half.
    """

    when: Annotated[tuple[tuple[Name, Pattern], ...], BeforeValidator(_table_to_pairs)] = ()
    field: Annotated[OneOrMore[Name], Field(max_length=2)] = ()
    text: Pattern | None = None
    during: Literal["video", "execution"] | None = None
    merge: StrictBool | Annotated[StrictInt, Field(ge=2)] = False
    nth: OneOrMore[StrictInt] = ()
    until: Pattern | None = None
    segments: tuple[FiniteFloat, FiniteFloat] | None = None
    steps: tuple[StrictInt, StrictInt] | None = None
    stop_at: Name | None = None
    split: Annotated[float, Field(ge=1, le=1000)] = 1
    every: Annotated[StrictInt, Field(ge=1)] | None = None
    part: tuple[float, float] = (0, 1)

    @model_validator(mode="after")
    def _require_valid_ranges(self) -> "SpanRule":
        if self.steps:
            start, stop = self.steps
            starts_before_episode = start < 0 and not self.text
            if start >= stop or starts_before_episode:
                raise ValueError("steps must be [start, stop] with 0 <= start < stop")
        if self.segments and not 0 <= self.segments[0] < self.segments[1]:
            raise ValueError("segments must be [start, stop] with 0 <= start < stop")
        if 0 in self.nth:
            raise ValueError("nth counts from 1, or from -1 for the last")
        first_share, last_share = self.part
        if not 0 <= first_share < last_share <= 1:
            raise ValueError("part must be [start, stop] with 0 <= start < stop <= 1")
        return self

    @model_validator(mode="after")
    def _require_one_source_of_steps(self) -> "SpanRule":
        if self.field and (self.text or self.merge):
            raise ValueError("field gives the steps, so it goes with neither text nor merge")
        if sum(map(bool, (self.field, self.until, self.segments, self.steps))) > 1:
            raise ValueError("give only one of field, until, segments and steps")
        if self.every and self.split != 1:
            raise ValueError("give either split or every")
        return self

    @property
    def fixed_steps(self) -> tuple[int, int] | None:
        """The start and stop of a span that is the same in every episode. It is None for other spans."""
        return None if self.text else self.steps


class AnswerRule(SpecSection):
    """One `[[answers]]` section, which says where the annotations hold an answer, and how to read it.

    Attributes:
        name: The answer's name in the tables.
        kind: The type of its values.
        field: The scene field that holds the value, or "instruction".
        segments: The segments whose texts hold the value, or in which `label` is read.
        label: The step label that holds the value.
        pattern: Extracts the value from a text: the pattern's groups, or else the whole match.
        each: Gives one answer for each of `segments`, named NAME_1, NAME_2 and so on.
        choices: The possible values, or the possible items of a sequence.
        permutation: Whether the sequence has each of `choices` once, in their order from left to right.
        slots: The scene field that maps each of `choices` to the number of its start position.
        even: Whether the task draws all values equally often.
        intended: The candidate shortcuts that are meant to reveal the answer. The audit does not test them.
    """

    name: Name
    kind: AnswerKind
    field: Name | None = None
    segments: SpanRule | None = None
    label: Name | None = None
    pattern: Pattern | None = None
    each: StrictBool = False
    choices: tuple[str | StrictInt, ...] = ()
    permutation: StrictBool = False
    slots: Name | None = None
    even: StrictBool = True
    intended: OneOrMore[ShortcutName | Literal["all"]] = ()

    @model_validator(mode="after")
    def _require_keys_that_fit_together(self) -> "AnswerRule":
        reads_steps = bool(self.segments or self.label)
        if bool(self.field) == reads_steps:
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

    def answer_name(self, position: int) -> str:
        """Return the answer's name in the tables. With `each`, position 0 gives NAME_1."""
        return f"{self.name}_{position + 1}" if self.each else self.name

    def has_answer_named(self, name: str) -> bool:
        """Return whether this rule produces the answer that has this name in the tables."""
        if self.each:
            return bool(re.fullmatch(rf"{re.escape(self.name)}_\d+", name))
        return name == self.name


class RecallRule(SpecSection):
    """One `[[recalls]]` section, which says when an answer is shown, and when the policy needs it.

    Attributes:
        answer: The name of the answer that the cue shows, if the spec has one.
        cue: The steps that show the answer. A window needs one frame of each of their ranges.
        use: The recall steps. Each of their ranges needs every range of `cue` that starts before it.
        except_latest: Whether the latest of those cues is not needed, because the scene still shows it.
        paired: Whether the n-th range of `use` needs only the n-th range of `cue`.
        to_end: Whether the episode has one recall, which lasts from the first `use` after the cue to the end.
    """

    answer: Name | None = None
    cue: Annotated[OneOrMore[SpanRule], Field(min_length=1)]
    use: Annotated[OneOrMore[SpanRule], Field(min_length=1)]
    except_latest: StrictBool = False
    paired: StrictBool = False
    to_end: StrictBool = False

    @model_validator(mode="after")
    def _require_one_mode(self) -> "RecallRule":
        if self.paired and self.to_end:
            raise ValueError("give either paired or to_end")
        if self.except_latest and (self.paired or self.to_end):
            raise ValueError("except_latest goes with neither paired nor to_end")
        return self
