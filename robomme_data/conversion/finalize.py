"""The last step: tables, cards and manifests around the encoded episodes. No pixel is touched."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from robomme_data.analysis.mem0_labels import Mem0Labels
from robomme_data.analysis.tables import AnalysisTables, LabelledEpisode
from robomme_data.conversion.colors import assumption_notice
from robomme_data.conversion.dataset_run import DatasetRun
from robomme_data.conversion.listings import Listings
from robomme_data.conversion.notices import authorship_notices
from robomme_data.conversion.plan import Plan, PlannedEpisode
from robomme_data.conversion.trainer_fit import statistics_notices
from robomme_data.conversion.workspace import Receipt, Workspace, recordings_digest
from robomme_data.core import columns, paths
from robomme_data.core.annotations import StepLabels
from robomme_data.core.digests import Checksum, digest_of
from robomme_data.core.manifest import (
    ANALYSIS,
    ARROW,
    CARD_FILE,
    GROOT,
    LEROBOT,
    LEROBOT_V21,
    MEM0,
    OPENPI,
    DatasetInfo,
    EpisodeInfo,
    Manifest,
    holds_answers,
)
from robomme_data.core.trajectory import Tables
from robomme_data.writers.cards import policy_documents
from robomme_data.writers.dialects import OWN_DIALECT, V21_DIALECTS
from robomme_data.writers.encoded import EncodedEpisode, FolderFiles
from robomme_data.writers.groot import groot_files
from robomme_data.writers.lerobot import lerobot_files
from robomme_data.writers.lerobot_tables import Columns, LeRobotTables
from robomme_data.writers.lerobot_v21 import lerobot_v21_files
from robomme_data.writers.openpi import openpi_files


def finalize(run: DatasetRun, receipts: Sequence[Receipt]) -> dict[str, Manifest]:
    """Put the folders in place and return their manifests. Findings join the plan's notices."""
    plan, workspace = run.plan, run.workspace
    pairs = list(zip(plan.episodes, receipts, strict=True))
    info = _dataset_info(plan, receipts)
    encoded = [_encoded(workspace, receipt) for receipt in receipts]
    labelled = [_labelled(workspace, *pair) for pair in pairs]
    analysis, mem0_labels = AnalysisTables(info, labelled), Mem0Labels(info, labelled)

    def v21_files(kind: str, *more_columns: Callable[[int], Columns]) -> FolderFiles:
        return lerobot_v21_files(LeRobotTables(info, encoded, V21_DIALECTS[kind], *more_columns), plan.video)

    contents: dict[str, Callable[[], FolderFiles]] = {
        ARROW: lambda: (
            (paths.shard(index), receipt.shard.file)
            for index, receipt in enumerate(receipts)
            if receipt.shard
        ),
        LEROBOT: lambda: lerobot_files(info, encoded, plan.video),
        LEROBOT_V21: lambda: v21_files(LEROBOT_V21),
        OPENPI: lambda: chain(v21_files(OPENPI), openpi_files(info.features, encoded)),
        GROOT: lambda: chain(v21_files(GROOT), groot_files(LeRobotTables(info, encoded))),
        MEM0: lambda: v21_files(MEM0, mem0_labels.columns),
        ANALYSIS: lambda: analysis.files(_provenance(plan, receipts)),
    }

    listings = Listings(run, info, receipts)
    authorship, specs = run.options.authorship, plan.public_specs(given=run.options.task_spec is not None)
    labels = _labels_digest(labelled)
    manifests = {}
    for kind in run.options.kinds:
        files = listings.staged(kind, contents[kind])
        documents = (
            analysis.documents(files, authorship)
            if kind == ANALYSIS
            else policy_documents(kind, _as_written(kind, info), files, authorship, specs)
        )
        files |= {name: listings.stage(content) for name, content in documents.items()}
        manifests[kind] = Manifest(
            kind=kind,
            options=run.options.shaping(kind),
            dataset=info,
            labels=labels if holds_answers(kind) else None,
            files=files,
        )

    plan.notices += run.folders.mark_stale_format_1(manifests)
    plan.notices += [*analysis.notices(), *_color_notices(plan, info), *_replacement_notices(run, manifests)]
    plan.notices += authorship_notices(run.folders.by_kind[ANALYSIS].path / CARD_FILE, authorship)
    if MEM0 in manifests:
        plan.notices += mem0_labels.notices()
    run.folders.install(manifests)
    installed = {run.folders.by_kind[kind].path: manifest for kind, manifest in manifests.items()}
    plan.notices += statistics_notices(plan.name, installed)
    workspace.keep_only({episode.key: receipt for episode, receipt in pairs})
    return manifests


def _as_written(kind: str, info: DatasetInfo) -> DatasetInfo:
    """With the state that the folder's columns have. A manifest keeps the recorded one."""
    return info.model_copy(update={"features": V21_DIALECTS.get(kind, OWN_DIALECT).features(info.features)})


def _dataset_info(plan: Plan, receipts: Sequence[Receipt]) -> DatasetInfo:
    return DatasetInfo(
        name=plan.name,
        synthetic=any(episode.survey.provenance.synthetic for episode in plan.episodes),
        features=plan.features,
        clocks={name: str(plan.clocks[name]) for name in sorted(plan.clocks)},
        pairing=plan.episodes[0].survey.provenance.pairing,
        recordings=recordings_digest(receipts),
        frames={
            camera: digest_of([receipt.source_digests[columns.image(camera)] for receipt in receipts])[:16]
            for camera in plan.features.camera_names
        },
        episodes=tuple(map(_episode_info, plan.episodes, receipts)),
    )


def _episode_info(episode: PlannedEpisode, receipt: Receipt) -> EpisodeInfo:
    kinds, verdict = receipt.frame_kinds, episode.color
    return EpisodeInfo(
        length=episode.survey.length,
        task=episode.task,
        execution_start=receipt.execution_start,
        color_rule=verdict.rule if "unmarked" in kinds else "marker" if "marked" in kinds else "raw",
        color_order=verdict.order if "unmarked" in kinds else "rgb",
    )


def _encoded(workspace: Workspace, receipt: Receipt) -> EncodedEpisode:
    def tables() -> Tables:
        state, action = map(workspace.load_array, (receipt.state, receipt.action))
        return Tables(state, action, receipt.execution_start)

    def histograms() -> Any:
        assert receipt.videos
        return workspace.load_array(receipt.videos.histograms)

    return EncodedEpisode(tables, histograms, receipt.videos.files if receipt.videos else {})


def _labelled(workspace: Workspace, episode: PlannedEpisode, receipt: Receipt) -> LabelledEpisode:
    survey, labels = episode.survey, receipt.labels
    return LabelledEpisode(
        survey.location.number,
        str(survey.location.file).encode(errors="replace").decode(),
        survey.provenance.captures,
        episode.identity.task.encode(errors="replace").decode(),
        episode.identity.spec,
        replace(survey.annotations, segments=labels.segments) if labels else survey.annotations,
        partial(_step_labels, workspace, labels.file if labels else None),
        labels.names if labels else (),
    )


def _step_labels(workspace: Workspace, file: Checksum | None) -> StepLabels:
    labels: StepLabels = json.loads(workspace.staged(file).read_bytes()) if file else {}
    return labels


def _labels_digest(episodes: Sequence[LabelledEpisode]) -> str:
    """Of all that Mem-0's labels depend on beyond the instructions: the segments and the memory class."""
    labels = [
        (
            episode.spec.suite if episode.spec else "",
            [(each.start, each.stop, each.text) for each in episode.annotations.segments],
        )
        for episode in episodes
    ]
    return digest_of(labels)[:16]


def _provenance(plan: Plan, receipts: Sequence[Receipt]) -> dict[str, Any]:
    return {
        "collections": [
            {
                "root": identity.root,
                "task": identity.task,
                "config": identity.config,
                "embodiment": identity.embodiment,
            }
            for identity in dict.fromkeys(episode.identity for episode in plan.episodes)
        ],
        "signatures": [episode.survey.signature for episode in plan.episodes],
        "layouts": sorted({episode.survey.provenance.layout for episode in plan.episodes}),
        "fields": plan.field_destinations(),
        "color": [
            {"frames": dict(sorted(receipt.frame_kinds.items()))}
            | ({"evidence": episode.color.evidence} if "unmarked" in receipt.frame_kinds else {})
            for episode, receipt in zip(plan.episodes, receipts, strict=True)
        ],
        "skipped": sorted(map(str, plan.problems)),
        "labels_left_out": sorted(set(map(str, plan.label_problems))),
        "blind_key": plan.blind_key,
    }


def _color_notices(plan: Plan, info: DatasetInfo) -> list[str]:
    pairs = zip(plan.episodes, info.episodes, strict=True)
    assumed = dict.fromkeys(episode.color for episode, final in pairs if final.color_rule == "assumed")
    return [assumption_notice(plan.name, verdict) for verdict in assumed]


def _replacement_notices(run: DatasetRun, manifests: Mapping[str, Manifest]) -> Iterator[str]:
    newest = manifests[ANALYSIS]
    for kind, folder in run.folders.by_kind.items():
        if folder.manifest is None or not (mismatch := folder.manifest.mismatch(newest)):
            continue
        earlier, info = folder.manifest.dataset, newest.dataset
        if kind not in manifests:
            yield (
                f"{folder.path}: not in --to or --preset, so it was left as it is "
                f"and no longer matches its siblings: it holds {mismatch.rstrip(',')}."
            )
        elif kind == ANALYSIS and earlier.recordings != info.recordings:
            counts = f"{len(earlier.episodes)} episodes before, {len(info.episodes)} now"
            yield f"{info.name}: replaces a conversion that held other episodes ({counts})."
