"""Narrowing a source to the tasks, cameras and columns that were asked for. The rest cannot block a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from robomme_data.conversion.options import Options
from robomme_data.core import columns
from robomme_data.core.errors import Problem, UsageError, unknown_choice
from robomme_data.core.features import Extra, group_of
from robomme_data.core.manifest import ARROW
from robomme_data.sources.collection_survey import CollectionSurvey
from robomme_data.sources.discovery import Discovery, discover, tasks_named_by_paths
from robomme_data.sources.identity import tasks_in_path
from robomme_data.sources.survey import Survey
from robomme_data.sources.tree import Tree
from robomme_data.specs.spec import Recognition, built_in_specs


def discover_selected(tree: Tree, options: Options) -> Discovery:
    """The collections that may be of the selected tasks, as far as that shows without opening them."""
    recognisable = {name for name, spec in built_in_specs().items() if spec.recognition != Recognition()}
    by_path = [task for task in options.tasks if task not in recognisable]
    if tree.hub and len(named := tasks_named_by_paths(tree)) > 1:  # a slip must not start a huge download
        _require_known(by_path, [*named, *tree.source.parts[3:]])
    found = discover(tree, options.tasks, options.episodes)
    if not found.problems:  # else the task may be in an archive that could not be read
        _require_known(by_path, [task for each in found.collections for task in tasks_in_path(each)])
    if not options.tasks or len(by_path) < len(options.tasks):
        return found
    return replace(
        found, collections=[each for each in found.collections if tasks_in_path(each) & set(by_path)]
    )


def _require_known(tasks: Sequence[str], known: Sequence[str]) -> None:
    for task in tasks:
        if task not in known:
            raise unknown_choice("--task", task, sorted(set(known)))


def require_tasks_found(tasks: Sequence[str], found: set[str]) -> None:
    if missing := [task for task in tasks if task not in found]:
        raise UsageError(f"--task asks for {', '.join(missing)}, which the source does not hold")


def select_columns(collection: CollectionSurvey, options: Options) -> None:
    """Cut each episode's features. One that cannot give what is asked for becomes a problem."""
    _require_cameras(collection.episodes, options)
    selected = []
    for survey in collection.episodes:
        if problems := list(_blocking_problems(survey, options)):
            collection.problems += problems
            continue
        features = survey.features.with_cameras(options.cameras) if options.cameras else survey.features
        if options.drop:
            features = features.with_extras(
                each for each in features.extras if group_of(each.column) not in options.drop
            )
        selected.append(replace(survey, features=features))
    collection.episodes = selected
    if ARROW not in options.to and selected:  # no other folder holds extras
        keep_extras(collection, set.intersection(*(set(survey.features.extras) for survey in selected)))


def keep_extras(collection: CollectionSurvey, kept: set[Extra]) -> None:
    collection.episodes = [
        survey
        if kept.issuperset(survey.features.extras)
        else replace(survey, features=survey.features.with_extras(kept))
        for survey in collection.episodes
    ]


def _require_cameras(surveys: Sequence[Survey], options: Options) -> None:
    recorded = dict.fromkeys(
        column.removeprefix(columns.IMAGE_PREFIX)
        for survey in surveys
        for column in (*map(columns.image, survey.features.camera_names), *survey.provenance.unreadable)
        if column.startswith(columns.IMAGE_PREFIX)
    )
    for camera in options.cameras or ():
        if surveys and camera not in recorded:
            raise unknown_choice("camera", camera, recorded)


def _blocking_problems(survey: Survey, options: Options) -> Iterator[Problem]:
    for column, problems in survey.provenance.unreadable.items():
        is_image, group = column.startswith(columns.IMAGE_PREFIX), group_of(column)
        camera = column.split(".", 2)[2] if is_image or group in ("depth", "matrices") else None
        if camera and options.cameras and camera not in options.cameras:
            continue
        if is_image or (ARROW in options.to and group not in options.drop):
            way_out = (
                "--cameras can leave it out."
                if is_image
                else f"--drop {group} leaves it out."
                if group
                else ""
            )
            yield from (replace(each, advice=f"{each.advice} {way_out}".strip()) for each in problems)
