"""Find which task a collection holds, and what its dataset is called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.tasks.spec import TaskSpec, find_built_in_spec, recognise_built_in_spec
from robomme_data.sources.source import Collection
from robomme_data.storage.kinds import make_safe_name

_DEFAULT_CONFIG = "demo_clean"


@dataclass(frozen=True)
class Identity:
    """What a collection is. The examples are for the folder `data/demo_clean/swap_T/aloha_agilex`.

    Attributes:
        root: The collection's folder.
        task: The benchmark's task, such as "swap_T".
        config: The benchmark's configuration, such as "demo_clean".
        embodiment: The robot, such as "aloha_agilex".
        variant: An ending for the name, if the benchmark reuses the task names of another.
        spec: The task spec that applies, if any.
        sidecars: The names of the label files beside the episodes.
    """

    root: Path
    task: str
    config: str | None
    embodiment: str | None
    variant: str | None
    spec: TaskSpec | None
    sidecars: tuple[str, ...]

    def propose_names(self) -> list[str]:
        """Return possible names for the dataset, from the shortest to the most specific."""
        config = None if self.config == _DEFAULT_CONFIG else self.config
        base_words = [self.task, self.variant, config]
        candidates = [
            base_words,
            [*base_words, self.embodiment],
            [*base_words, self.root.name],
            [*base_words, self.root.parent.name, self.root.name],
        ]
        return [make_safe_name("_".join(filter(None, words))) for words in candidates]


def identify(collection: Collection, user_spec: TaskSpec | None) -> Identity:
    """Identify a surveyed collection by the user's spec, or else by its content, or else by its path."""
    path = collection.task_paths[0]
    provenance = collection.episodes[0].provenance
    spec = user_spec or _find_built_in_spec(collection)
    return Identity(
        root=collection.root,
        task=spec.name if spec else path.task,
        config=path.config,
        embodiment=path.embodiment,
        variant=provenance.variant,
        spec=spec,
        sidecars=tuple(collection.sidecars),
    )


def _find_built_in_spec(collection: Collection) -> TaskSpec | None:
    """Return the spec that the content or the path identifies, among those of the collection's benchmark."""
    benchmark = collection.episodes[0].provenance.benchmark
    instructions = {survey.recording.instruction for survey in collection.episodes}
    scene_keys = {key for survey in collection.episodes for key in survey.annotations.scene}
    by_content = recognise_built_in_spec(benchmark, instructions, scene_keys)
    return by_content or find_built_in_spec(collection.task_paths[0].task, benchmark)


def choose_names(identities: Sequence[Identity], user_name: str | None) -> list[str]:
    """Return the shortest names that differ from each other, even on a file system that ignores case."""
    candidates = [[user_name] if user_name else identity.propose_names() for identity in identities]
    while True:
        names = [remaining[0] for remaining in candidates]
        counts = Counter(name.casefold() for name in names)
        clashing = [index for index, name in enumerate(names) if counts[name.casefold()] > 1]
        if not clashing:
            return names
        for index in clashing:
            del candidates[index][0]
        if not all(candidates):
            cause = "its name clashes with another collection's"
            advice = "Convert each alone, with --name."
            raise DataError(*(Problem(identities[index].root, cause, advice=advice) for index in clashing))
