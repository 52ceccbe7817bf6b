"""What a source would give, or what an output holds."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from robomme_data.analysis.analysis import Analysis
from robomme_data.conversion.options import Options
from robomme_data.conversion.plan import Plan, PlannedEpisode, make_plans
from robomme_data.conversion.preflight import frame_problems, shard_bytes, video_bytes
from robomme_data.conversion.selection import discover_selected
from robomme_data.conversion.surveyor import RememberingSurveyor
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.features import Camera, Features
from robomme_data.core.manifest import ANALYSIS, ARROW, LEROBOT, LOADABLE_KINDS, require_finished
from robomme_data.core.trajectory import Pixels
from robomme_data.core.wording import counted
from robomme_data.loaders.episodes import Episodes
from robomme_data.loaders.locate import Folder, folders_in, sibling_of
from robomme_data.media.frames import TrueColorFrame
from robomme_data.media.images import FrameError
from robomme_data.sources.episode import TO_ANALYSIS
from robomme_data.sources.layouts import open_episode
from robomme_data.sources.tree import open_tree

Preview = dict[str, dict[int, Pixels]]  # a first episode's frames in true colour, by camera and step

PREVIEW_STEPS = 6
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
    features: Features
    clocks: dict[str, Fraction]
    colors: list[ColorFinding]
    fields: dict[str, str]  # where each source field goes
    sizes: dict[str, int]  # bytes by kind of folder: expected for a source, else actual


@dataclass(frozen=True)
class Inspection:
    is_output: bool
    datasets: list[Description]
    previews: dict[str, Preview]  # by dataset
    notices: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def inspect(path: Path, options: Options, *, every_frame: bool = False, preview: bool = False) -> Inspection:
    """`every_frame` also reads the whole source, to find cut and empty frames. `preview` reads a few."""
    if folders := folders_in(path):
        return _inspect_output(folders, preview=preview)
    with open_tree(path) as tree:
        planning = make_plans(
            tree, discover_selected(tree, options), options, RememberingSurveyor(tree.unpacker)
        )
        shown = planning.plans[:_MAX_PREVIEWS] if preview else []
        pieces = tree.unpacker.pieces(shown, lambda plan: plan.episodes[0].survey.location.file)
        previews = {plan.name: _source_preview(plan) for piece in pieces for plan in piece.ready}
        bad_frames = list(frame_problems(planning.plans, tree.unpacker) if every_frame else [])
    return Inspection(
        is_output=False,
        datasets=[_describe_plan(plan) for plan in planning.plans],
        previews=previews,
        notices=planning.notices + [notice for plan in planning.plans for notice in plan.notices],
        problems=planning.all_problems + bad_frames,
    )


def _describe_plan(plan: Plan) -> Description:
    episodes, surveys = plan.episodes, [episode.survey for episode in plan.episodes]
    return Description(
        plan.name,
        sorted({survey.provenance.layout for survey in surveys}),
        any(survey.provenance.synthetic for survey in surveys),
        sorted({episode.identity.spec.name for episode in episodes if episode.identity.spec}),
        [survey.length for survey in surveys],
        plan.features,
        plan.clocks,
        _color_findings([_expected_color(episode) for episode in episodes]),
        plan.field_destinations() | dict.fromkeys(episodes[0].identity.sidecars, TO_ANALYSIS),
        {
            ARROW: round(sum(shard_bytes(episode, plan.features, "png") for episode in episodes)),
            LEROBOT: round(sum(video_bytes(episode, plan.features) for episode in episodes)),
        },
    )


def _expected_color(episode: PlannedEpisode) -> tuple[str, str, str]:
    samples = episode.survey.samples.values()
    if episode.survey.color_evidence or any(sample.any_unmarked for sample in samples):
        return episode.color.rule, episode.color.order, episode.color.evidence
    rule = "raw" if all(sample.is_raw for sample in samples) else "marker"
    return rule, "rgb", f"{_RULE_EVIDENCE[rule]} (first, middle and last were read)"


def _color_findings(verdicts: Sequence[tuple[str, str, str]]) -> list[ColorFinding]:
    counts = Counter((rule, order) for rule, order, _ in verdicts)
    evidence = {(rule, order): text for rule, order, text in reversed(verdicts)}
    return [ColorFinding(*verdict, count, evidence[verdict]) for verdict, count in counts.items()]


def _preview(features: Features, length: int, read: Callable[[Camera, int], Pixels]) -> Preview:
    steps = np.unique(np.linspace(0, length - 1, PREVIEW_STEPS, dtype=int)).tolist()
    return {camera.name: {step: read(camera, step) for step in steps} for camera in features.cameras}


def _source_preview(plan: Plan) -> Preview:
    episode = plan.episodes[0]

    def read(camera: Camera, step: int) -> Pixels:
        location = episode.survey.location
        with open_episode(location) as opened:
            series = opened.trajectory.frames[camera.name]
            (stored,) = series.read(step, step + 1)
        try:
            return TrueColorFrame(stored, camera, exchanged=episode.color.order == "bgr").pixels
        except FrameError as error:
            raise DataError(Problem(location.file, f"frame {step}: {error}", series.key)) from error

    return _preview(plan.features, episode.survey.length, read)


def _inspect_output(folders: Sequence[Folder], *, preview: bool) -> Inspection:
    by_name: dict[str, dict[str, Folder]] = {}
    problems: list[Problem] = []
    for folder in folders:
        try:
            require_finished(folder.path, folder.manifest)
            if folder.manifest.kind != ANALYSIS:
                sibling_of(folder, ANALYSIS)  # refuses a stale one
            by_name.setdefault(folder.info.name, {})[folder.manifest.kind] = folder
        except DataError as error:
            problems += error.problems
    datasets = [_describe_output(siblings) for siblings in by_name.values()]
    shown = list(by_name)[:_MAX_PREVIEWS] if preview else []
    previews = {name: _output_preview(by_name[name]) for name in shown}
    return Inspection(is_output=True, datasets=datasets, previews=previews, problems=problems)


def _describe_output(siblings: dict[str, Folder]) -> Description:
    info = next(iter(siblings.values())).info
    provenance = Analysis(siblings[ANALYSIS]).provenance if ANALYSIS in siblings else {}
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
        {
            kind: sum(file.size for file in folder.manifest.files.values())
            for kind, folder in siblings.items()
        },
    )


def _output_preview(siblings: dict[str, Folder]) -> Preview:
    folder = next((siblings[kind] for kind in LOADABLE_KINDS if kind in siblings), None)
    if folder is None:
        return {}

    def read(camera: Camera, step: int) -> Pixels:
        frame = np.empty(camera.shape, np.uint8)
        Episodes([folder], None).stores[0].decode(0, camera.name, [step], [frame], scaled=False)
        return frame

    return _preview(folder.info.features, folder.info.episodes[0].length, read)
