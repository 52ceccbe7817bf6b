"""`inspect`: what a source would give or an output holds, and a picture of its first episode."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.episode import Pixels, Schema
from robomme_data.core.errors import Problem
from robomme_data.core.wording import counted
from robomme_data.loading.episodes import Episodes
from robomme_data.pipeline.conversion.options import Options, as_path
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode, make_plans
from robomme_data.pipeline.conversion.preflight import frame_problems, shard_bytes, video_bytes
from robomme_data.pipeline.conversion.preview import (
    SheetRows,
    preview_episode,
    preview_source,
    write_contact_sheet,
)
from robomme_data.pipeline.conversion.questions import open_questions
from robomme_data.pipeline.conversion.selection import discover_selected
from robomme_data.sources.custom import Reader
from robomme_data.sources.discovery import open_tree
from robomme_data.sources.source import TO_ANALYSIS
from robomme_data.sources.survey import Surveyor
from robomme_data.storage.dataset import Dataset, Folder, datasets_of, folders_in
from robomme_data.storage.kinds import ARROW, POLICY

_MAX_PREVIEWS = 64
_RULE_EVIDENCE = {"marker": "the frames carry the XPL-RGB1 comment", "raw": "the frames are raw RGB"}


@dataclass(frozen=True)
class ColorFinding:
    rule: str
    order: str
    episodes: int
    evidence: str  # of the first such episode

    def __str__(self) -> str:
        return f"{self.order} in {counted(self.episodes, 'episode')} ({self.rule}): {self.evidence}"


@dataclass(frozen=True)
class Description:
    name: str
    layouts: list[str]
    synthetic: bool
    specs: list[str]
    lengths: list[int]  # rows of each episode
    features: Schema
    clocks: dict[str, Fraction]
    colors: list[ColorFinding]
    fields: dict[str, str]  # where each source field goes
    sizes: dict[str, int]  # bytes by kind of folder: expected for a source, else actual


@dataclass(frozen=True)
class Inspection:
    is_output: bool
    datasets: list[Description]
    notices: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def inspect(
    path: str | os.PathLike[str],
    *,
    preview: str | os.PathLike[str] | None = None,
    every_frame: bool = False,
    task_spec: str | os.PathLike[str] | None = None,
    task: str | Iterable[str] | None = None,
    drop: str | Iterable[str] | None = None,
    color_order: str | None = None,
    action_alignment: str | None = None,
    sidecar_numbers: str | None = None,
    state: str | Iterable[str] | None = None,
    action: str | Iterable[str] | None = None,
    keep: str | Iterable[str] | None = None,
    reader: Reader | str | None = None,
) -> Inspection:
    """Describe what a source would give, or what an output holds. Faults are returned in `problems`.

    Args:
        path: A source as `convert` takes it, or an output folder.
        preview: A PNG file to write, with six frames of each dataset's first episode. It may show the cue.
        every_frame: Read the whole source, to find cut and empty frames.
        task_spec: As in `convert`.
        task: As in `convert`.
        drop: As in `convert`.
        color_order: As in `convert`.
        action_alignment: As in `convert`.
        sidecar_numbers: As in `convert`.
        state: As in `convert`.
        action: As in `convert`.
        keep: As in `convert`.
        reader: As in `convert`.
    """
    options = Options(
        task_spec=task_spec,
        task=task,
        drop=drop,
        color_order=color_order,
        action_alignment=action_alignment,
        sidecar_numbers=sidecar_numbers,
        state=state,
        action=action,
        keep=keep,
        reader=reader,
    )
    shown = 0 if preview is None else _MAX_PREVIEWS
    if folders := folders_in(path := as_path("path", path)):
        found, previews = _inspect_output(folders, shown)
    else:
        found, previews = _inspect_source(path, options, shown, every_frame=every_frame)
    if preview is not None and found.datasets:
        write_contact_sheet(previews, as_path("preview", preview))
    return found


def _inspect_source(
    path: Path, options: Options, shown: int, *, every_frame: bool
) -> tuple[Inspection, SheetRows]:
    with open_tree(path, reader=options.reader) as tree:
        planning = make_plans(discover_selected(tree, options), options, Surveyor(tree))
        pieces = tree.unpacker.pieces(
            planning.plans[:shown], lambda plan: plan.episodes[0].survey.location.files
        )
        previews: SheetRows = {}
        for plan in (plan for piece in pieces for plan in piece.ready):
            previews |= preview_source(plan, plan.episodes[0])
        problems = [
            *planning.all_problems,
            *(problem for plan in planning.plans for problem in open_questions(plan, tree.unpacker)),
            *(frame_problems(planning.plans, tree.unpacker) if every_frame else ()),
        ]
    datasets = [_describe_plan(plan) for plan in planning.plans]
    return Inspection(
        is_output=False, datasets=datasets, notices=planning.all_notices, problems=problems
    ), previews


def _describe_plan(plan: Plan) -> Description:
    episodes, surveys = plan.episodes, [episode.survey for episode in plan.episodes]
    return Description(
        plan.name,
        sorted({survey.provenance.layout for survey in surveys}),
        any(survey.provenance.synthetic for survey in surveys),
        sorted({episode.identity.spec.name for episode in episodes if episode.identity.spec}),
        [survey.recording.length for survey in surveys],
        plan.features,
        plan.clocks,
        _color_findings([_expected_color(episode) for episode in episodes]),
        plan.field_destinations() | dict.fromkeys(episodes[0].identity.sidecars, TO_ANALYSIS),
        {
            ARROW: round(sum(shard_bytes(episode, plan.features, "png") for episode in episodes)),
            "lerobot": round(sum(video_bytes(episode, plan.features) for episode in episodes)),
        },
    )


def _expected_color(episode: PlannedEpisode) -> tuple[str, str, str]:
    samples = episode.survey.recording.samples.values()
    if any(sample.any_unmarked for sample in samples):
        return episode.survey.color.rule, episode.survey.color.order, episode.survey.color.evidence
    rule = "raw" if all(sample.is_raw for sample in samples) else "marker"
    return rule, "rgb", f"{_RULE_EVIDENCE[rule]} (first, middle and last were read)"


def _color_findings(verdicts: Sequence[tuple[str, str, str]]) -> list[ColorFinding]:
    counts = Counter((rule, order) for rule, order, _ in verdicts)
    evidence = {(rule, order): text for rule, order, text in reversed(verdicts)}
    return [ColorFinding(*verdict, count, evidence[verdict]) for verdict, count in counts.items()]


def _inspect_output(folders: Sequence[Folder], shown: int) -> tuple[Inspection, SheetRows]:
    datasets, problems = [], []
    for dataset in datasets_of(folders):
        found = {each.path: dataset.problems_of(each) for each in dataset.folders if each in folders}
        problems += [problem for own in found.values() for problem in own]
        if usable := [each for each in dataset.folders if found.get(each.path) == []]:
            datasets.append(Dataset(usable))
    previews: SheetRows = {}
    for dataset in datasets[:shown]:
        previews |= _preview_output(dataset)
    return Inspection(
        is_output=True, datasets=list(map(_describe_output, datasets)), problems=problems
    ), previews


def _describe_output(dataset: Dataset) -> Description:
    info = dataset.folders[0].info
    provenance = Analysis(dataset.answers).provenance if dataset.answers else {}
    evidence = dict(enumerate(color.get("evidence") for color in provenance.get("color", [])))
    verdicts = [
        (
            episode.color_rule,
            episode.color_order,
            _RULE_EVIDENCE.get(episode.color_rule) or evidence.get(index) or "see the analysis folder",
        )
        for index, episode in enumerate(info.episodes)
    ]
    return Description(
        info.name,
        provenance.get("layouts", []),
        info.synthetic,
        [spec["name"] for spec in provenance.get("specs", [])],
        [episode.length for episode in info.episodes],
        info.features,
        info.rates,
        _color_findings(verdicts),
        provenance.get("fields", {}),
        {folder.kind: folder.size for folder in dataset.folders},
    )


def _preview_output(dataset: Dataset) -> SheetRows:
    folder = dataset.current(POLICY)
    if folder is None:
        return {}
    store = Episodes([folder], None).stores[0]
    shapes = {camera.name: camera.shape for camera in folder.info.features.cameras}

    def read(camera: str, step: int) -> Pixels:
        frame = np.empty(shapes[camera], np.uint8)
        store.decode(0, camera, [step], [frame], scaled=False)
        return frame

    return preview_episode(f"{dataset.name}, episode 0", list(shapes), folder.info.episodes[0].length, read)
