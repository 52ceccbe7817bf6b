"""The last step: tables, cards and manifests around the encoded episodes. No pixel is touched."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from robomme_data import columns, kinds
from robomme_data.annotations import StepLabels
from robomme_data.answers.writer import LabelledDataset, LabelledEpisode
from robomme_data.cards.authorship import Authorship
from robomme_data.cards.card import documents
from robomme_data.conversion.encoding import DatasetRun
from robomme_data.conversion.plan import Plan, PlannedEpisode
from robomme_data.conversion.workspace import Receipt, Workspace, recordings_digest
from robomme_data.core.digests import digest_of
from robomme_data.core.files import Checksum, code_digest, write_atomically
from robomme_data.core.limits import MAX_SIDECAR_BYTES
from robomme_data.dataset.dataset import Dataset, Folder
from robomme_data.dataset.manifest import (
    CARD_FILE,
    DOCUMENTS,
    DatasetInfo,
    EpisodeInfo,
    Manifest,
    fingerprint_of,
)
from robomme_data.dataset.paraphrases import PARAPHRASES_FILE, paraphrases_file
from robomme_data.episode import Tables
from robomme_data.formats.safe_statistics import widening_notices
from robomme_data.formats.target import EncodedDataset, EncodedEpisode, Target


def finalize(run: DatasetRun, receipts: Sequence[Receipt], authorship: Authorship) -> Dataset:
    """Put the folders in place and return them. Findings join the plan's notices."""
    plan, workspace = run.plan, run.workspace
    pairs = list(zip(plan.episodes, receipts, strict=True))
    info, specs = _dataset_info(plan, receipts), plan.public_specs(given=run.options.task_spec is not None)
    encoded = EncodedDataset(info, [_encoded(workspace, receipt) for receipt in receipts], plan.video, specs)
    labelled = LabelledDataset(
        encoded, [_labelled(workspace, *pair) for pair in pairs], _provenance(plan, receipts)
    )
    inputs = digest_of(
        code_digest(), info.model_dump_json(), [digest_of(each.shard, each.videos) for each in receipts]
    )
    paraphrases = paraphrases_file(
        [(episode.policy.task, episode.survey.recording.paraphrases) for episode in plan.episodes]
    )

    folders = []
    for target in run.options.targets:
        holds_answers = kinds.holds_answers(target.kind)
        dataset = labelled if holds_answers else encoded  # a policy folder is never handed a label
        files = _staged(run, target, dataset, None if holds_answers else inputs)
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

    manifests = {folder.kind: folder.manifest for folder in folders}
    plan.notices += run.folders.mark_stale_format_1(Dataset(folders))
    plan.notices += [*_color_notices(plan, info), *_replacement_notices(run, Dataset(folders))]
    plan.notices += authorship.notices(run.folders.by_kind[kinds.ANALYSIS].path / CARD_FILE)
    run.folders.install(manifests)
    workspace.keep_only({episode.key: receipt for episode, receipt in pairs})
    plan.notices += widening_notices(Dataset(folders))
    if any(episode.identity.spec and episode.identity.spec.answer for episode in plan.episodes):
        plan.notices += _pixel_notices(Dataset(folders))
    return Dataset(folders)


def _staged(run: DatasetRun, target: Target[Any], dataset: object, inputs: str | None) -> dict[str, Checksum]:
    """The files of a folder's target. They are not made again from the very same `inputs`."""
    mark, in_place = run.workspace.root / "listings" / target.kind, run.folders.by_kind[target.kind].files

    def mark_of(files: Mapping[str, Checksum]) -> bytes:
        return digest_of(inputs, fingerprint_of(files)).encode()

    files = {name: in_place[name] for name in in_place if name not in (*DOCUMENTS, PARAPHRASES_FILE)}
    is_current = inputs and mark.is_file() and mark.read_bytes() == mark_of(files)
    if not (is_current and all(map(run.folders.find, files.values()))):
        files = {name: _stage(run, content) for name, content in target.files(dataset)}
        write_atomically(mark, mark_of(files), run.workspace.scratch)
    return files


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


def _color_notices(plan: Plan, info: DatasetInfo) -> Iterator[str]:
    pairs = zip(plan.episodes, info.episodes, strict=True)
    assumed = (episode for episode, final in pairs if final.color_rule == "assumed")
    for root, verdict in dict.fromkeys((each.identity.root, each.survey.color) for each in assumed):
        reading, other = (
            ("have red and blue swapped", "rgb") if verdict.order == "bgr" else ("are standard (rgb)", "bgr")
        )
        yield (
            f"{root}: assumed that unmarked frames {reading}, since {verdict.evidence} and no "
            f"side video settles it. If that is wrong, pass --color-order {other}."
        )


def _replacement_notices(run: DatasetRun, written: Dataset) -> Iterator[str]:
    new, info = {folder.kind for folder in written.folders}, written.folders[0].info
    for folder in run.folders.earlier:
        if folder.kind not in new and (stale := written.staleness(folder)):
            yield (
                f"{folder.path}: not in --to or --preset, so it was left as it is "
                f"and no longer matches its siblings: it {stale.cause}."
            )
        elif folder.kind == kinds.ANALYSIS and folder.info.recordings != info.recordings:
            counts = f"{len(folder.info.episodes)} episodes before, {len(info.episodes)} now"
            yield f"{info.name}: replaces a conversion that held other episodes ({counts})."


def _pixel_notices(written: Dataset) -> list[str]:
    """What the cue's pixels say of an assumed colour order."""
    frames = written.current(kinds.POLICY)
    if not (frames and written.answers) or all(
        episode.color_rule != "assumed" for episode in frames.info.episodes
    ):
        return []
    # Imported on use, since they bring pandas and scipy.
    from robomme_data.analysis import Analysis
    from robomme_data.auditing.cue_colors import swapped_color_notices

    return swapped_color_notices(Analysis(written.answers, frames.path))
