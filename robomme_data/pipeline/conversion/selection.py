"""Select the requested tasks, cameras and columns of a source. A fault in the rest cannot stop a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from robomme_data.core import columns
from robomme_data.core.errors import Problem, UsageError, make_choice_error
from robomme_data.core.tasks.spec import Recognition, list_built_in_specs
from robomme_data.pipeline.conversion.naming import identify
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.sources.archives import is_archive
from robomme_data.sources.discovery import Discovery, discover, list_possible_tasks
from robomme_data.sources.lerobot.source import find_dataset_roots
from robomme_data.sources.source import Collection, Selection, Survey
from robomme_data.sources.tree import Tree


def discover_selected(tree: Tree, options: ConversionOptions) -> Discovery:
    """Return the collections that may hold a selected task. No episode is opened for this.

    Most tasks are known by their paths. A few are recognised by their content, and so may be in any folder.
    """
    recognisable = {spec.name for spec in list_built_in_specs() if spec.recognition != Recognition()}
    path_tasks = [task for task in options.task if task not in recognisable]
    if tree.hub:
        _check_tasks_before_download(tree, path_tasks)
    discovery = discover(tree, _make_selection(options))

    # Only a LeRobot dataset lists its instructions, and so its tasks, before it is surveyed.
    is_lerobot = all(collection.instructions is not None for collection in discovery.collections)
    if is_lerobot:
        path_tasks = list(options.task)
    else:
        _refuse_lerobot_options(options)
    if not discovery.problems:  # Otherwise the task may be in an archive that could not be read.
        _check_tasks_in_collections(path_tasks, discovery.collections)

    paths_decide = options.task and len(path_tasks) == len(options.task)
    if not paths_decide:
        return discovery
    selected = [
        collection for collection in discovery.collections if _get_path_tasks(collection) & set(path_tasks)
    ]
    return replace(discovery, collections=selected)


def _make_selection(options: ConversionOptions) -> Selection:
    return Selection(
        tasks=options.task,
        episodes=options.episodes,
        cameras=options.cameras,
        keep=options.keep,
        state=options.state,
        action=options.action,
        sidecar_numbers=options.sidecar_numbers,
    )


def _check_tasks_before_download(tree: Tree, tasks: Sequence[str]) -> None:
    """Refuse an unknown task of a Hub repository, so that a typing error does not start a huge download."""
    lerobot_roots = set(find_dataset_roots(tree))
    has_other_archives = any(
        is_archive(path) and lerobot_roots.isdisjoint(path.parents) for path in tree.files
    )
    if lerobot_roots and not has_other_archives:
        return  # A LeRobot dataset's small metadata tells its tasks before any episode is downloaded.
    named_tasks = list_possible_tasks(tree)
    if len(named_tasks) > 1:
        _require_known_tasks(tasks, [*named_tasks, *tree.list_folder_names(tree.source)])


def _check_tasks_in_collections(tasks: Sequence[str], collections: Sequence[Collection]) -> None:
    known_tasks: set[str] = set()
    instructions: list[str] = []
    for collection in collections:
        known_tasks |= _get_path_tasks(collection)
        instructions += collection.instructions or ()
    _require_known_tasks(tasks, known_tasks, instructions)


def _require_known_tasks(
    tasks: Sequence[str], known: Iterable[str], instructions: Sequence[str] = ()
) -> None:
    choices = sorted(set(known))
    unknown = [task for task in tasks if task not in choices]
    if unknown:
        if instructions:
            choices.append(f"or an instruction, such as {instructions[0]!r}")
        raise make_choice_error("--task", ", ".join(unknown), choices)


def _refuse_lerobot_options(options: ConversionOptions) -> None:
    for flag, names in (("--keep", options.keep), ("--state", options.state), ("--action", options.action)):
        if names:
            raise UsageError(f"{flag} takes columns of a LeRobot dataset, and the source is not one")


def _get_path_tasks(collection: Collection) -> set[str]:
    """Return every task name that the collection's path could stand for."""
    return {task_path.task for task_path in collection.task_paths}


def select_tasks(discovery: Discovery, tasks: Sequence[str]) -> list[Collection]:
    """Return the surveyed collections that hold one of `tasks`, or all collections if `tasks` is empty."""
    if not tasks:
        return discovery.collections
    selected = []
    tasks_found: set[str] = set()
    for collection in discovery.collections:
        if collection.episodes:
            possible_tasks = _get_path_tasks(collection) | {identify(collection, None).task}
        else:
            possible_tasks = set(tasks)  # Nothing of it could be read, so it may be of any task.
        if possible_tasks.intersection(tasks):
            selected.append(collection)
            tasks_found |= possible_tasks
    missing = [task for task in tasks if task not in tasks_found]
    if missing and not discovery.problems:
        raise UsageError(f"--task asks for {', '.join(missing)}, which the source does not hold")
    return selected


def select_columns(collection: Collection, options: ConversionOptions) -> None:
    """Narrow each episode to the selected columns. An episode that cannot give them becomes a problem."""
    if collection.episodes and options.cameras:
        _require_known_cameras(collection.episodes, options.cameras)
    readable = []
    for survey in collection.episodes:
        if problems := list(_find_blocking_problems(survey, options)):
            collection.problems += problems
        else:
            readable.append(survey)

    all_extras = {extra for survey in readable for extra in survey.recording.schema.extras}
    unwanted = {extra for extra in all_extras if columns.find_extra_group(extra.column) in options.drop}
    if not options.needs_shards:
        # Only shards hold extra columns, so the episodes need not agree on them.
        for survey in readable:
            unwanted |= all_extras.difference(survey.recording.schema.extras)
    collection.episodes = [
        replace(survey, recording=survey.recording.without(unwanted, options.cameras)) for survey in readable
    ]


def _require_known_cameras(surveys: Sequence[Survey], cameras: Sequence[str]) -> None:
    recorded: list[str] = []
    for survey in surveys:
        recorded += survey.recording.samples
        for column in survey.provenance.unreadable:
            if column.startswith(columns.IMAGE_PREFIX):
                recorded.append(column.removeprefix(columns.IMAGE_PREFIX))
    for camera in cameras:
        if camera not in recorded:
            raise make_choice_error("camera", camera, dict.fromkeys(recorded))


def _find_blocking_problems(survey: Survey, options: ConversionOptions) -> Iterator[Problem]:
    """Yield the problems of the unreadable columns that were asked for, each with a way to leave it out."""
    for column, problems in survey.provenance.unreadable.items():
        camera = _find_camera(column)
        if camera and options.cameras and camera not in options.cameras:
            continue
        group = columns.find_extra_group(column)
        if column.startswith(columns.IMAGE_PREFIX):
            remedy = "--cameras can leave it out."
        elif options.needs_shards and group not in options.drop:
            remedy = f"--drop {group} leaves it out." if group else ""
        else:
            continue
        for problem in problems:
            yield replace(problem, advice=f"{problem.advice} {remedy}".strip())


def _find_camera(column: str) -> str | None:
    """Return the camera of a column such as `observation.depth.cam_head`, or None if it has no camera."""
    if column.startswith(columns.IMAGE_PREFIX) or columns.find_extra_group(column) in ("depth", "matrices"):
        _, _, camera = column.split(".", 2)
        return camera
    return None
