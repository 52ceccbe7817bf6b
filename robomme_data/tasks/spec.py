"""The fields of a task spec, and reading one from TOML."""

import re
import sys
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError, model_validator

from robomme_data.errors import DataError, Problem
from robomme_data.tasks.scoring import Scoring, Section

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from error
    return pattern


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]  # searched for, ignoring case


class Recognition(Section):
    """Either sign identifies the task in a folder whose path says nothing."""

    instruction: Pattern | None = None
    scene_keys: tuple[str, ...] = ()


class Answer(Section):
    """Where `scene_info.json` keeps the answer of an order-recall task."""

    order: str  # field holding the items in the order shown
    slots: str | None = None  # field mapping each item to the slot that it starts in
    items: Annotated[tuple[str, ...], Field(min_length=2)]


class Phases(Section):
    """How to tell the phases from the texts of an episode's segments."""

    cue: Pattern
    recall: Pattern  # recall starts at the first segment after the cue that matches
    before_cue: str = "wait"
    after_cue: str = "delay"


class TaskSpec(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
    benchmark: str = ""
    suite: str = ""
    memory: str = ""
    video_conditioned: bool = False
    remember: str = ""
    recognition: Recognition = Recognition()
    answer: Answer | None = None
    phases: Phases | None = None
    scoring: Scoring | None = None

    @model_validator(mode="after")
    def _guesses_every_item(self) -> "TaskSpec":
        guesser = self.scoring.guesser if self.scoring else None
        if guesser and self.answer and len(guesser.right) != len(self.answer.items):
            raise ValueError("scoring.guesser.right needs one event for each of answer.items")
        return self

    def matches_instruction(self, instruction: str) -> bool:
        pattern = self.recognition.instruction
        return bool(pattern and re.search(pattern, instruction, re.IGNORECASE))

    def matches_scene(self, keys: set[str]) -> bool:
        return bool(self.recognition.scene_keys) and keys >= set(self.recognition.scene_keys)


def load_spec(path: Path) -> TaskSpec:
    try:
        return TaskSpec.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise DataError(Problem(path, f"cannot read the task spec ({error.strerror})")) from error
    except ValidationError as error:
        faults = (Problem(path, fault["msg"], ".".join(map(str, fault["loc"]))) for fault in error.errors())
        raise DataError(*faults) from error
    except ValueError as error:
        raise DataError(Problem(path, f"not valid TOML in UTF-8 ({error})")) from error


@cache
def built_in_specs() -> dict[str, TaskSpec]:
    specs = map(load_spec, sorted(Path(__file__).parent.glob("*/*.toml")))
    return {spec.name: spec for spec in specs}
