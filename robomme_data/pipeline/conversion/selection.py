"""Narrowing a source to the tasks, cameras and columns that were asked for. The rest cannot block a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from robomme_data.core import columns
from robomme_data.core.errors import Problem, UsageError, unknown_choice
from robomme_data.core.tasks.spec import Recognition, built_in_specs
from robomme_data.pipeline.conversion.naming import identify
from robomme_data.pipeline.conversion.options import Options
from robomme_data.sources.archives import is_archive
from robomme_data.sources.discovery import Discovery, discover, tasks_named_by_paths
from robomme_data.sources.lerobot.source import dataset_roots
from robomme_data.sources.source import Collection, Selection, Survey
from robomme_data.sources.tree import Tree


def discover_selected(tree: Tree, options: Options) -> Discovery:
    """The collections that may be of the selected tasks, as far as that shows without opening them."""
    recognisable = {name for name, spec in built_in_specs().items() if spec.recognition != Recognition()}
    by_path = [task for task in options.task if task not in recognisable]
    # A slip must not start a huge download. A LeRobot dataset's small metadata tells its tasks in time.
    roots = {*dataset_roots(tree)} if tree.hub else set()
    is_lerobot = roots and not any(is_archive(each) and roots.isdisjoint(each.parents) for each in tree.files)
    if tree.hub and not is_lerobot and len(named := tasks_named_by_paths(tree)) > 1:
        _require_known(by_path, [*named, *tree.folder_names(tree.source)])
    selection = Selection(
        options.task,
        options.episodes,
        options.cameras,
        options.keep,
        options.state,
        options.action,
        sidecar_numbers=options.sidecar_numbers,
    )
    found = discover(tree, selection)
    if is_listed := all(each.instructions is not None for each in found.collections):
        by_path = list(options.task)
    for flag, names in (("--keep", options.keep), ("--state", options.state), ("--action", options.action)):
        if names and not is_listed:
            raise UsageError(f"{flag} takes columns of a LeRobot dataset, and the source is not one")
    if not found.problems:  # else the task may be in an archive that could not be read
        instructions = [text for each in found.collections for text in each.instructions or ()]
        _require_known(
            by_path, [task for each in found.collections for task in _tasks_in_path(each)], instructions
        )
    if not options.task or len(by_path) < len(options.task):
        return found
    return replace(
        found, collections=[each for each in found.collections if _tasks_in_path(each) & {*by_path}]
    )


def select_tasks(found: Discovery, tasks: Sequence[str]) -> list[Collection]:
    """Once surveyed. A collection of which nothing could be read may be of any task."""
    if not tasks:
        return found.collections
    names = [
        _tasks_in_path(each) | {identify(each, None).task} if each.episodes else {*tasks}
        for each in found.collections
    ]
    if not found.problems and (missing := [task for task in tasks if not any(task in own for own in names)]):
        raise UsageError(f"--task asks for {', '.join(missing)}, which the source does not hold")
    return [each for each, own in zip(found.collections, names, strict=True) if not own.isdisjoint(tasks)]


def _tasks_in_path(collection: Collection) -> set[str]:
    return {each.task for each in collection.task_paths}


def _require_known(tasks: Sequence[str], known: Iterable[str], instructions: Sequence[str] = ()) -> None:
    if unknown := [task for task in tasks if task not in {*known}]:
        examples = [f"or an instruction, such as {text!r}" for text in instructions[:1]]
        raise unknown_choice("--task", ", ".join(unknown), [*sorted({*known}), *examples])


def select_columns(collection: Collection, options: Options) -> None:
    """Cut each episode's features. One that cannot give what is asked for becomes a problem."""
    _require_cameras(collection.episodes, options.cameras or ())
    selected = []
    for survey in collection.episodes:
        problems = list(_blocking_problems(survey, options))
        collection.problems += problems
        selected += [] if problems else [survey]
    extras = [set(survey.recording.features.extras) for survey in selected] or [set()]
    unwanted = {extra for extra in set.union(*extras) if columns.group_of(extra.column) in options.drop}
    if not options.needs_shards:  # no other folder holds extras, so they need not agree
        unwanted |= set.union(*extras) - set.intersection(*extras)
    collection.episodes = [
        replace(survey, recording=survey.recording.without(unwanted, options.cameras)) for survey in selected
    ]


def _require_cameras(surveys: Sequence[Survey], cameras: Sequence[str]) -> None:
    recorded = dict.fromkeys(
        column.removeprefix(columns.IMAGE_PREFIX)
        for survey in surveys
        for column in (*map(columns.image, survey.recording.samples), *survey.provenance.unreadable)
        if column.startswith(columns.IMAGE_PREFIX)
    )
    for camera in cameras:
        if surveys and camera not in recorded:
            raise unknown_choice("camera", camera, recorded)


def _blocking_problems(survey: Survey, options: Options) -> Iterator[Problem]:
    for column, problems in survey.provenance.unreadable.items():
        is_image, group = column.startswith(columns.IMAGE_PREFIX), columns.group_of(column)
        camera = column.split(".", 2)[2] if is_image or group in ("depth", "matrices") else None
        if camera and options.cameras and camera not in options.cameras:
            continue
        if is_image or (options.needs_shards and group not in options.drop):
            way_out = (
                "--cameras can leave it out."
                if is_image
                else f"--drop {group} leaves it out."
                if group
                else ""
            )
            yield from (replace(each, advice=f"{each.advice} {way_out}".strip()) for each in problems)
