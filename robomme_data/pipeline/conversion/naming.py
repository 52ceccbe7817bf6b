"""Which task a collection holds, and what its dataset is called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.tasks.spec import TaskSpec, built_in_spec, built_in_specs
from robomme_data.sources.source import Collection
from robomme_data.storage.kinds import safe_name

_DEFAULT_CONFIG = "demo_clean"


@dataclass(frozen=True)
class Identity:
    root: Path
    task: str
    config: str | None
    embodiment: str | None
    variant: str | None
    spec: TaskSpec | None
    sidecars: tuple[str, ...]

    def name_candidates(self) -> list[str]:
        """From the plainest name to the most specific, for telling collections apart."""
        plain = [self.task, self.variant, None if self.config == _DEFAULT_CONFIG else self.config]
        endings = (), (self.embodiment,), (self.root.name,), (self.root.parent.name, self.root.name)
        return [safe_name("_".join(filter(None, [*plain, *ending]))) for ending in endings]


def identify(collection: Collection, given: TaskSpec | None) -> Identity:
    path, provenance = collection.task_paths[0], collection.episodes[0].provenance
    spec = given or _recognised_by_content(collection) or built_in_spec(path.task, provenance.benchmark)
    task = spec.name if spec else path.task
    return Identity(
        collection.root, task, path.config, path.embodiment, provenance.variant, spec, (*collection.sidecars,)
    )


def _recognised_by_content(collection: Collection) -> TaskSpec | None:
    instructions = {survey.recording.instruction for survey in collection.episodes}
    scene_keys = {key for survey in collection.episodes for key in survey.annotations.scene}
    for spec in built_in_specs().values():
        if any(map(spec.matches_instruction, instructions)) or spec.matches_scene(scene_keys):
            return spec
    return None


def distinct_names(identities: Sequence[Identity], given: str | None) -> list[str]:
    """The plainest names that differ, even on a file system that ignores case."""
    candidates = [[given] if given else identity.name_candidates() for identity in identities]
    while True:
        taken = Counter(names[0].casefold() for names in candidates)
        clashing = [index for index, names in enumerate(candidates) if taken[names[0].casefold()] > 1]
        if not clashing:
            return [names[0] for names in candidates]
        if any(len(candidates[index]) == 1 for index in clashing):
            cause, advice = "its name clashes with another collection's", "Convert each alone, with --name."
            raise DataError(*(Problem(identities[index].root, cause, advice=advice) for index in clashing))
        for index in clashing:
            del candidates[index][0]
