"""Describe what a source would give or what an output holds, and draw a preview of its frames."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robomme_data.auditing.analysis import Analysis
from robomme_data.core.episode import Pixels, Schema
from robomme_data.core.errors import Problem, as_path
from robomme_data.core.wording import format_count
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode, make_plans
from robomme_data.pipeline.conversion.preflight import (
    estimate_shard_bytes,
    estimate_video_bytes,
    find_frame_problems,
)
from robomme_data.pipeline.conversion.preview import (
    SheetRows,
    preview_episode,
    preview_source,
    write_contact_sheet,
)
from robomme_data.pipeline.conversion.questions import find_open_questions
from robomme_data.pipeline.conversion.selection import discover_selected
from robomme_data.sources.custom import Reader
from robomme_data.sources.discovery import open_tree
from robomme_data.sources.source import TO_ANALYSIS
from robomme_data.sources.survey import Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.storage.dataset import Dataset, Folder, find_folders, group_into_datasets
from robomme_data.storage.kinds import ARROW, LEROBOT, POLICY
from robomme_data.storage.registry import open_store

_MAX_PREVIEWS = 64  # A contact sheet shows at most this many datasets.
_EVIDENCE_BY_RULE = {"marker": "the frames carry the XPL-RGB1 comment", "raw": "the frames are raw RGB"}


@dataclass(frozen=True)
class ColorFinding:
    """A colour order that one rule found for some episodes of a dataset.

    Attributes:
        rule: How the order was found: "flag", "marker", "video", "writer" or "raw".
        order: "rgb" or "bgr".
        episodes: The number of episodes with this rule and this order.
        evidence: The evidence for the first of those episodes.
    """

    rule: str
    order: str
    episodes: int
    evidence: str

    def __str__(self) -> str:
        return f"{self.order} in {format_count(self.episodes, 'episode')} ({self.rule}): {self.evidence}"


@dataclass(frozen=True)
class Description:
    """What `inspect` says about one dataset.

    Attributes:
        name: The dataset's name.
        layouts: The file layouts of its source.
        synthetic: Whether `robomme-data demo` drew it.
        specs: The names of the task specs that apply to it.
        lengths: The number of steps in each episode.
        features: Its robot, joints, cameras and extra columns.
        clocks: The steps per second of each clock.
        colors: A `ColorFinding` for each colour rule and order that applied.
        fields: Where each field of the source goes.
        sizes: The bytes of each kind of folder. For a source, they are estimates.
    """

    name: str
    layouts: list[str]
    synthetic: bool
    specs: list[str]
    lengths: list[int]
    features: Schema
    clocks: dict[str, Fraction]
    colors: list[ColorFinding]
    fields: dict[str, str]
    sizes: dict[str, int]


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`.

    Attributes:
        is_output: Whether the path was converted output, and not a source.
        datasets: A `Description` of each dataset.
        notices: Facts that are not faults, but may surprise.
        problems: A `Problem` for each fault.
    """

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
    """Describe what converting a source would give, or what an output folder holds.

    Args:
        path: A source as `convert` takes it, or an output folder.
        preview: A PNG file to write, with six frames of each dataset's first episode. It may show the cue.
        every_frame: Whether to read the whole source, to find frames that are empty or cut short.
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

    Returns:
        An `Inspection`. Faults in the data are not raised, so look at its `problems`.
    """
    options = ConversionOptions(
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
    path = as_path("path", path)
    sheet = None if preview is None else as_path("preview", preview)
    if folders := find_folders(path):
        return _inspect_output(folders, sheet)
    return _inspect_source(path, options, sheet, every_frame=every_frame)


def _inspect_source(
    path: Path, options: ConversionOptions, sheet: Path | None, *, every_frame: bool
) -> Inspection:
    with open_tree(path, reader=options.reader) as tree:
        planning = make_plans(discover_selected(tree, options), options, Surveyor(tree))
        if sheet and planning.plans:
            write_contact_sheet(_preview_plans(planning.plans[:_MAX_PREVIEWS], tree), sheet)
        problems = list(planning.all_problems)
        for plan in planning.plans:
            problems += find_open_questions(plan, tree.unpacker)
        if every_frame:
            problems += find_frame_problems(planning.plans, tree.unpacker)
    descriptions = [_describe_plan(plan) for plan in planning.plans]
    return Inspection(is_output=False, datasets=descriptions, notices=planning.all_notices, problems=problems)


def _preview_plans(plans: Sequence[Plan], tree: Tree) -> SheetRows:
    rows: SheetRows = {}
    for unpacked in tree.unpacker.unpack_in_batches(
        plans, lambda plan: plan.episodes[0].survey.location.files
    ):
        for plan in unpacked.ready:
            rows |= preview_source(plan, plan.episodes[0])
    return rows


def _describe_plan(plan: Plan) -> Description:
    episodes = plan.episodes
    surveys = [episode.survey for episode in episodes]
    sidecar_destinations = dict.fromkeys(episodes[0].identity.sidecars, TO_ANALYSIS)
    return Description(
        name=plan.name,
        layouts=sorted({survey.provenance.layout for survey in surveys}),
        synthetic=any(survey.provenance.synthetic for survey in surveys),
        specs=sorted({episode.identity.spec.name for episode in episodes if episode.identity.spec}),
        lengths=[survey.recording.length for survey in surveys],
        features=plan.schema,
        clocks=plan.clocks,
        colors=_merge_findings(map(_predict_color, episodes)),
        fields=plan.find_field_destinations() | sidecar_destinations,
        sizes={
            ARROW: round(sum(estimate_shard_bytes(episode, plan.schema, "png") for episode in episodes)),
            LEROBOT: round(sum(estimate_video_bytes(episode, plan.schema) for episode in episodes)),
        },
    )


def _predict_color(episode: PlannedEpisode) -> ColorFinding:
    """Predict an episode's colour rule from the few frames that the survey has read."""
    samples = episode.survey.recording.samples.values()
    if any(sample.any_unmarked for sample in samples):
        color = episode.survey.color
        return ColorFinding(color.rule, color.order, episodes=1, evidence=color.evidence)
    rule = "raw" if all(sample.is_raw for sample in samples) else "marker"
    evidence = f"{_EVIDENCE_BY_RULE[rule]} (in a sample of the frames)"
    return ColorFinding(rule, "rgb", episodes=1, evidence=evidence)


def _merge_findings(findings: Iterable[ColorFinding]) -> list[ColorFinding]:
    """Merge findings that have the same rule and order. Each group keeps its first evidence."""
    groups: dict[tuple[str, str], list[ColorFinding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.order), []).append(finding)
    return [replace(group[0], episodes=len(group)) for group in groups.values()]


def _inspect_output(folders: Sequence[Folder], sheet: Path | None) -> Inspection:
    requested_paths = {folder.path for folder in folders}
    datasets = []
    problems = []
    for dataset in group_into_datasets(folders):
        usable = []
        for folder in dataset.folders:
            # A sibling is read only to tell whether a folder is stale.
            if folder.path not in requested_paths:
                continue
            folder_problems = dataset.list_folder_problems(folder)
            problems += folder_problems
            if not folder_problems:
                usable.append(folder)
        if usable:
            datasets.append(Dataset(usable))

    if sheet and datasets:
        rows: SheetRows = {}
        for dataset in datasets[:_MAX_PREVIEWS]:
            rows |= _preview_output(dataset)
        write_contact_sheet(rows, sheet)
    descriptions = [_describe_output(dataset) for dataset in datasets]
    return Inspection(is_output=True, datasets=descriptions, problems=problems)


def _describe_output(dataset: Dataset) -> Description:
    info = dataset.folders[0].info
    provenance = Analysis(dataset.answers).provenance if dataset.answers else {}
    recorded_evidence = {
        index: color.get("evidence") for index, color in enumerate(provenance.get("color", []))
    }
    findings = []
    for index, episode in enumerate(info.episodes):
        evidence = _EVIDENCE_BY_RULE.get(episode.color_rule) or recorded_evidence.get(index)
        evidence = evidence or "see the analysis folder"
        findings.append(ColorFinding(episode.color_rule, episode.color_order, episodes=1, evidence=evidence))
    return Description(
        name=info.name,
        layouts=provenance.get("layouts", []),
        synthetic=info.synthetic,
        specs=[spec["name"] for spec in provenance.get("specs", [])],
        lengths=[episode.length for episode in info.episodes],
        features=info.features,
        clocks=info.rates,
        colors=_merge_findings(findings),
        fields=provenance.get("fields", {}),
        sizes={folder.kind: folder.size for folder in dataset.folders},
    )


def _preview_output(dataset: Dataset) -> SheetRows:
    folder = dataset.find_current(POLICY)
    if folder is None:
        return {}
    store = open_store(folder)

    def read_frame(camera: str, step: int) -> Pixels:
        frame: Pixels = store.frames(0, camera, [step])[0]
        return frame

    title = f"{dataset.name}, episode 0"
    return preview_episode(title, store.schema.camera_names, folder.info.episodes[0].length, read_frame)
