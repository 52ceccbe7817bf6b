"""The last step: tables, cards and manifests around the encoded episodes. No pixel is touched."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from robomme_data.answers.writer import LabelledDataset, LabelledEpisode
from robomme_data.core import columns
from robomme_data.core.annotations import StepLabels
from robomme_data.core.digests import digest_of
from robomme_data.core.episode import Tables
from robomme_data.core.files import Checksum
from robomme_data.core.limits import MAX_SIDECAR_BYTES
from robomme_data.core.wording import counted
from robomme_data.pipeline.conversion.encoding import DatasetRun
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.pipeline.conversion.workspace import Receipt, Workspace, recordings_digest
from robomme_data.storage import kinds
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.cards.card import documents
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.formats.safe_statistics import widening_notices
from robomme_data.storage.formats.target import EncodedDataset, EncodedEpisode
from robomme_data.storage.manifest import (
    DatasetInfo,
    EpisodeInfo,
    Manifest,
)
from robomme_data.storage.paraphrases import PARAPHRASES_FILE, paraphrases_file


def stage_folders(run: DatasetRun, receipts: Sequence[Receipt], authorship: Authorship) -> Dataset:
    """Make every file of the folders, and return these as they will be. No folder is changed yet."""
    plan, workspace = run.plan, run.workspace
    authorship = plan.earlier.complete_authorship(authorship, run.folders.pending_card)
    pairs = list(zip(plan.episodes, receipts, strict=True))
    info, specs = _dataset_info(plan, receipts), plan.public_specs(given=run.options.task_spec is not None)
    encoded = EncodedDataset(info, [_encoded(workspace, receipt) for receipt in receipts], plan.video, specs)
    labelled = LabelledDataset(
        encoded, [_labelled(workspace, *pair) for pair in pairs], _provenance(plan, receipts)
    )
    paraphrases = paraphrases_file(
        [(episode.policy.task, episode.survey.recording.paraphrases) for episode in plan.episodes]
    )

    folders = []
    for target in run.options.targets:
        holds_answers = kinds.holds_answers(target.kind)
        dataset = labelled if holds_answers else encoded  # a policy folder is never handed a label
        files = {name: _stage(run, content) for name, content in target.files(dataset)}
        if paraphrases and target.kind in kinds.POLICY:
            files[PARAPHRASES_FILE] = _stage(run, paraphrases)
        if target.kind == kinds.ANALYSIS:
            files |= {name: _stage(run, content) for name, content in _label_files(plan)}
        described = documents(target.kind, target.describe(dataset), files, authorship)
        files |= {name: _stage(run, content) for name, content in described.items()}
        labels = labelled.digest if holds_answers else None
        manifest = Manifest(
            kind=target.kind, options=run.options.shaping(target), dataset=info, labels=labels, files=files
        )
        folders.append(Folder(run.folders.by_kind[target.kind].path, manifest))
        plan.notices += target.notices(dataset)

    plan.notices += _copy_notices(info)
    return Dataset(folders)


def install_folders(run: DatasetRun, receipts: Sequence[Receipt], staged: Dataset) -> None:
    """Put the staged folders in place."""
    run.folders.install({folder.kind: folder.manifest for folder in staged.folders})
    keys = [episode.key for episode in run.plan.episodes]
    run.workspace.keep_only(dict(zip(keys, receipts, strict=True)))
    run.plan.notices += widening_notices(staged)


def _stage(run: DatasetRun, content: bytes | Checksum) -> Checksum:
    if isinstance(content, Checksum):
        return content
    file = Checksum.of_bytes(content)
    return file if run.folders.find(file) else run.workspace.stage_bytes(content)


def _label_files(plan: Plan) -> Iterator[tuple[str, bytes]]:
    for position, files in enumerate(plan.label_files):
        folder = f"source/{position}" if len(plan.label_files) > 1 else "source"
        for name, file in files.items():
            if file.readable.is_file() and file.size <= MAX_SIDECAR_BYTES:
                yield f"{folder}/{name}", file.readable.read_bytes()
            else:
                plan.notices.append(
                    f"{file.path}: too large or unreadable, so the analysis folder has no copy."
                )


def _dataset_info(plan: Plan, receipts: Sequence[Receipt]) -> DatasetInfo:
    return DatasetInfo(
        name=plan.name,
        synthetic=any(episode.survey.provenance.synthetic for episode in plan.episodes),
        source_format=plan.episodes[0].survey.location.source.format,
        features=plan.features,
        clocks={name: str(plan.clocks[name]) for name in sorted(plan.clocks)},
        pairing=plan.episodes[0].survey.recording.pairing,
        recordings=recordings_digest(receipts),
        frames={
            camera: digest_of([receipt.source_digests[columns.image(camera)] for receipt in receipts])[:16]
            for camera in plan.features.camera_names
        },
        episodes=tuple(
            _episode_info(episode, receipt, plan.features.camera_names)
            for episode, receipt in zip(plan.episodes, receipts, strict=True)
        ),
    )


def _episode_info(episode: PlannedEpisode, receipt: Receipt, cameras: Sequence[str]) -> EpisodeInfo:
    frames, verdict = receipt.frame_kinds, episode.survey.color
    content = [columns.STATE, columns.ACTION, *map(columns.image, cameras)]
    return EpisodeInfo(
        length=episode.survey.recording.length,
        task=episode.policy.task,
        execution_start=receipt.execution_start,
        color_rule=verdict.rule if "unmarked" in frames else "marker" if "marked" in frames else "raw",
        color_order=verdict.order if "unmarked" in frames else "rgb",
        content=digest_of([receipt.source_digests[column] for column in content])[:16],
        collection=episode.policy.collection,
    )


def _encoded(workspace: Workspace, receipt: Receipt) -> EncodedEpisode:
    def tables() -> Tables:
        state, action = map(workspace.load_array, (receipt.state, receipt.action))
        return Tables(state, action, receipt.execution_start)

    def histograms() -> Any:
        assert receipt.videos
        return workspace.load_array(receipt.videos.histograms)

    shard = receipt.shard.file if receipt.shard else None
    return EncodedEpisode(tables, histograms, shard, receipt.videos.files if receipt.videos else {})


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


def _provenance(plan: Plan, receipts: Sequence[Receipt]) -> dict[str, Any]:
    surveys = [episode.survey for episode in plan.episodes]
    return {
        "collections": [
            {name: getattr(identity, name) for name in ("root", "task", "config", "embodiment")}
            for identity in dict.fromkeys(episode.identity for episode in plan.episodes)
        ],
        "signatures": [survey.recording.signature for survey in surveys],
        "frame_signatures": [survey.recording.frame_signature for survey in surveys],
        "has_own_spec": plan.options.task_spec is not None,
        "layouts": sorted({survey.provenance.layout for survey in surveys}),
        "fields": plan.field_destinations(),
        "color": [
            {"frames": dict(sorted(receipt.frame_kinds.items()))}
            | ({"evidence": survey.color.evidence} if "unmarked" in receipt.frame_kinds else {})
            for survey, receipt in zip(surveys, receipts, strict=True)
        ],
        "skipped": sorted(map(str, plan.problems)),
        "labels_left_out": sorted(set(map(str, plan.label_problems))),
        "blind_key": plan.blind_key,
    }


def _copy_notices(info: DatasetInfo) -> Iterator[str]:
    distinct = len({episode.content for episode in info.episodes})
    if distinct < len(info.episodes):
        yield (
            f"{info.name}: {counted(len(info.episodes), 'episode')}, {distinct:,} distinct. The others are "
            "copies, with the same states, actions and frames. Splits and the audit count each once."
        )
