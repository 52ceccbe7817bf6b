"""A task spec as a whole, and the three places it comes from: a user's file, this package, or a folder."""

import re
from collections.abc import Collection, Iterable
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, ValidationError, model_validator

from robomme_data.core.errors import DataError, Problem, make_fields_error
from robomme_data.core.files import read_toml
from robomme_data.core.tasks.outdated import has_outdated_rules
from robomme_data.core.tasks.rules import (
    SLOT_ORDER,
    AnswerRule,
    Name,
    OneOrMore,
    Pattern,
    RecallRule,
    SpecSection,
)
from robomme_data.core.tasks.scoring import Scoring
from robomme_data.core.tasks.short_forms import expand_short_forms

_FRACTION = re.compile(r"\d{1,9}/[1-9]\d{0,8}")


class Recognition(SpecSection):
    """The signs that identify a task whose folder is not named for it. Either sign is enough.

    Attributes:
        instruction: A pattern that matches the task's instruction.
        scene_keys: Scene fields that all of the task's episodes have.
    """

    instruction: Pattern | None = None
    scene_keys: tuple[str, ...] = ()


def _parse_fraction(chance: Any) -> Any:
    """Turn a text such as "1/6" into a float. Leave any other value for pydantic to check."""
    if isinstance(chance, str) and _FRACTION.fullmatch(chance):
        return float(Fraction(chance))
    return chance


class TaskSpec(SpecSection):
    """What one task asks a policy to remember, and where its annotations hold that.

    Attributes:
        name: The task's name.
        benchmark: The benchmark that the task belongs to.
        suite: The group of tasks within that benchmark.
        memory: The kind of memory that the task tests.
        video_conditioned: Whether episodes start with a video demonstration.
        remember: One sentence that says what the policy must remember.
        recognition: How to identify the task from its episodes.
        scoring: How an episode is scored.
        cue_cameras: The cameras that see the cue. If none is named, all do.
        cue_steps_at_evaluation: The length of each cue at evaluation, if that is less than in the recordings.
        counts_segments: Whether the recalls count neighbouring segments that have the same text. An episode
            in which such segments were joined, as in a LeRobot copy, then has no recalls.
        chance: How often perfect motion without memory succeeds.
        distinct_scenes: The number of different scenes, if the task's seeds draw only a few. `compare` then
            counts no more independent episodes than this.
        unknown: What the recordings do not tell. The audit prints it.
        answers: The rules that fill the table `answers`.
        recalls: The rules that fill the table `recalls`.
        before_cue: The name of the phase before the first cue.
        after_cue: The name of the phase between a cue and its recall steps.
    """

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
    benchmark: str = ""
    suite: str = ""
    memory: str = ""
    video_conditioned: bool = False
    remember: str = ""
    recognition: Recognition = Recognition()
    scoring: Scoring | None = None
    cue_cameras: OneOrMore[Name] = ()
    cue_steps_at_evaluation: Annotated[StrictInt, Field(ge=1)] | None = None
    counts_segments: StrictBool = False
    chance: Annotated[float, Field(ge=0, le=1), BeforeValidator(_parse_fraction)] | None = None
    distinct_scenes: Annotated[StrictInt, Field(ge=1)] | None = None
    unknown: str = ""
    answers: tuple[AnswerRule, ...] = ()
    recalls: tuple[RecallRule, ...] = ()
    before_cue: str = "wait"
    after_cue: str = "delay"

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, content: Any) -> Any:
        return expand_short_forms(content) if isinstance(content, dict) else content

    @model_validator(mode="after")
    def _require_one_order(self) -> "TaskSpec":
        if sum(bool(rule.slots) for rule in self.answers) > 1:
            raise ValueError("only one answer may have slots")
        if sum(rule.permutation for rule in self.answers) > 1:
            raise ValueError("only one answer may be a permutation")
        return self

    @model_validator(mode="after")
    def _require_clear_answer_names(self) -> "TaskSpec":
        names = [rule.name for rule in self.answers]
        if any(rule.slots for rule in self.answers):
            names.append(SLOT_ORDER)
        for rule in self.answers:
            equal_names = [name for name in names if name == rule.name or rule.has_answer_named(name)]
            if len(equal_names) > 1:
                raise ValueError(f"two answers are named {rule.name}")
        for recall in self.recalls:
            if recall.answer and recall.answer not in names:
                raise ValueError(f"a recall names the answer {recall.answer}, which no [[answers]] has")
        return self

    @model_validator(mode="after")
    def _require_a_guess_for_each_item(self) -> "TaskSpec":
        guesser = self.scoring.guesser if self.scoring else None
        if guesser and self.order and len(guesser.right) != len(self.order.choices):
            raise ValueError("scoring.guesser.right needs one event for each item of the order")
        return self

    @property
    def chance_rate(self) -> float | None:
        """How often a policy succeeds that moves perfectly and remembers nothing. It is None if unknown."""
        if self.scoring and self.scoring.guesser:
            success_score = self.scoring.scores[-1]
            return float(self.scoring.compute_guessing_odds().get(success_score, 0))
        return self.chance

    @property
    def order(self) -> AnswerRule | None:
        """The rule of the answer that is a permutation of its choices, if the task has such an answer."""
        return next((rule for rule in self.answers if rule.permutation), None)

    def shows_cue(self, cameras: Iterable[str]) -> bool:
        """Return whether at least one of these cameras sees the cue."""
        if not self.cue_cameras:
            return True
        return any(camera in self.cue_cameras for camera in cameras)

    def matches_instruction(self, instruction: str) -> bool:
        """Return whether this instruction identifies the task."""
        pattern = self.recognition.instruction
        return pattern is not None and bool(re.search(pattern, instruction, re.IGNORECASE))

    def matches_scene(self, keys: set[str]) -> bool:
        """Return whether a scene with these fields identifies the task."""
        required_keys = self.recognition.scene_keys
        return bool(required_keys) and keys.issuperset(required_keys)


def load_spec(path: Path) -> TaskSpec:
    """Read a task spec from a TOML file. Raise `DataError` if the file is unreadable or invalid."""
    try:
        return TaskSpec.model_validate(read_toml(path))
    except OSError as error:
        raise DataError(Problem(path, f"cannot read the task spec ({error.strerror})")) from error
    except ValidationError as error:
        raise make_fields_error(path, error) from error
    except ValueError as error:
        raise DataError(Problem(path, f"not valid TOML in UTF-8 ({error})")) from error


@cache
def list_built_in_specs() -> tuple[TaskSpec, ...]:
    """Return the built-in specs of all benchmarks. Several benchmarks may have a task of the same name.

    The `name` of a built-in file may be a list. Each task in it then gets the same spec.
    """
    specs = []
    for path in sorted(Path(__file__).parent.glob("*/*.toml")):
        content = read_toml(path)
        names = content["name"] if isinstance(content["name"], list) else [content["name"]]
        specs += [TaskSpec.model_validate(content | {"name": name}) for name in names]
    return tuple(specs)


def find_built_in_spec(name: str, benchmark: str) -> TaskSpec | None:
    """Return the built-in spec of this benchmark's task, or None if there is none."""
    for spec in list_built_in_specs():
        if spec.name == name and spec.benchmark == benchmark:
            return spec
    return None


def recognise_built_in_spec(
    benchmark: str, instructions: Collection[str], scene_keys: Collection[str] = ()
) -> TaskSpec | None:
    """Return the built-in spec that these instructions or scene fields identify, if exactly one fits.

    Only the specs of `benchmark` are tried. If it is "", which means unknown, all are tried.
    """
    matches = []
    for spec in list_built_in_specs():
        if benchmark not in ("", spec.benchmark):
            continue
        if any(map(spec.matches_instruction, instructions)) or spec.matches_scene(set(scene_keys)):
            matches.append(spec)
    return matches[0] if len(matches) == 1 else None


def parse_stored_spec(content: dict[str, Any]) -> TaskSpec:
    """Return the spec that an analysis folder stored.

    Format 1 stored the built-in specs before they had rules. Such a spec gets the current built-in rules.
    So does a built-in spec of format 2, some of whose rules did not agree with the pixels.
    """
    stored = TaskSpec.model_validate(content)
    built_in = find_built_in_spec(stored.name, stored.benchmark)
    # Each of these keys came with the next format.
    is_format_1 = "recalls" not in content
    is_format_1_or_2 = "counts_segments" not in content
    if not is_format_1_or_2 or built_in is None:
        return stored
    lacks_rules = is_format_1 and not (stored.answers or stored.recalls)
    has_built_in_rules = stored.answers == built_in.answers and stored.recalls == built_in.recalls
    if not (lacks_rules or has_built_in_rules or has_outdated_rules(stored.answers, stored.recalls)):
        # A user wrote this spec, and gave it the name of a built-in one.
        return stored
    kept_keys = stored.model_fields_set - {"answers", "recalls"}
    return built_in.model_copy(update={key: getattr(stored, key) for key in kept_keys})
