"""The last step: make the tables, cards and manifests around the encoded episodes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from robomme_data.answers.writer import LabelledDataset, LabelledEpisode
from robomme_data.core import columns
from robomme_data.core.annotations import StepLabels
from robomme_data.core.digests import digest_values
from robomme_data.core.episode import Schema, Tables
from robomme_data.core.files import Checksum
from robomme_data.core.limits import MAX_SIDECAR_BYTES
from robomme_data.core.wording import format_count
from robomme_data.pipeline.conversion.action_type import settle_action_type
from robomme_data.pipeline.conversion.dataset_run import DatasetRun
from robomme_data.pipeline.conversion.film_strips import DrawnStrip, StripDrawer
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.pipeline.conversion.receipts import EpisodeReceipt, LabelReceipt, digest_recordings
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.sources.source import ColorVerdict
from robomme_data.storage import kinds
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.cards.card import render_local_documents
from robomme_data.storage.cards.pictures import list_picture_names
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.formats.safe_statistics import list_widening_notices
from robomme_data.storage.formats.target import EncodedDataset, EncodedEpisode, Target
from robomme_data.storage.manifest import FILM_STRIP_FILE, DatasetInfo, EpisodeInfo, Manifest
from robomme_data.storage.paraphrases import PARAPHRASES_FILE, build_paraphrases_file


def stage_folders(run: DatasetRun, receipts: Sequence[EpisodeReceipt], authorship: Authorship) -> Dataset:
    """Stage every file of the dataset, and return its folders as they will be. No folder changes yet."""
    plan = run.plan
    authorship = plan.earlier.complete_authorship(authorship, run.folders.pending_card)
    encoded_episodes = [_make_encoded_episode(run.workspace, receipt) for receipt in receipts]
    schema = settle_action_type(plan, [episode.load_tables for episode in encoded_episodes])
    info = _make_dataset_info(plan, schema, receipts)
    encoded = EncodedDataset(info, encoded_episodes, plan.video, plan.find_public_specs())
    labelled_episodes = [
        _make_labelled_episode(run.workspace, episode, receipt)
        for episode, receipt in zip(plan.episodes, receipts, strict=True)
    ]
    labelled = LabelledDataset(encoded, labelled_episodes, _make_provenance(plan, receipts))

    drawer = StripDrawer(encoded, run.folders, [episode.survey.location for episode in plan.episodes])
    folders = []
    for target in plan.options.targets:
        holds_answers = kinds.holds_answers(target.kind)
        dataset = labelled if holds_answers else encoded  # A policy folder never receives a label.
        if target.kind == kinds.ANALYSIS:
            strip = drawer.draw_marked(labelled.tables.plan_film_strip(), plan.options.targets)
        else:
            strip = drawer.draw_even(target)
        manifest = Manifest(
            kind=target.kind,
            options=plan.options.for_manifest(target),
            dataset=info,
            labels=labelled.digest if holds_answers else None,
            files=_stage_folder(run, target, dataset, authorship, strip),
        )
        folders.append(Folder(run.folders.by_kind[target.kind].path, manifest))
        plan.notices += target.list_final_notices(dataset)
    plan.notices += _describe_copies(info)
    plan.notices += _describe_lost_pictures(info, authorship)
    return Dataset(folders)


def install_folders(run: DatasetRun, receipts: Sequence[EpisodeReceipt], staged: Dataset) -> None:
    """Put the staged files into their folders, and clear the workspace of all that no later run needs."""
    run.folders.install({folder.kind: folder.manifest for folder in staged.folders})
    keys = [episode.key for episode in run.plan.episodes]
    private_files = [file for receipt in receipts for file in receipt.private_files]
    run.workspace.keep_only(keys, private_files)
    run.plan.notices += list_widening_notices(staged)


def _stage_folder(
    run: DatasetRun,
    target: Target[Any],
    dataset: EncodedDataset | LabelledDataset,
    authorship: Authorship,
    drawn: DrawnStrip,
) -> dict[str, Checksum]:
    """Stage the files of one folder, and return their checksums by their paths within it."""
    files = _stage_files(run, target.files(dataset))
    if target.kind in kinds.POLICY:
        files |= _stage_files(run, _make_paraphrase_files(run.plan).items())
    if target.kind == kinds.ANALYSIS:
        files |= _stage_files(run, _read_label_files(run.plan).items())
    documents = render_local_documents(target.kind, target.describe(dataset), files, authorship, drawn.strip)
    documents |= {**authorship.pictures, FILM_STRIP_FILE: drawn.content}
    return files | _stage_files(run, documents.items())


def _stage_files(run: DatasetRun, contents: Iterable[tuple[str, bytes | Checksum]]) -> dict[str, Checksum]:
    """Stage the content that no folder holds yet. A checksum stands for a file that a job has encoded."""
    files = {}
    for name, content in contents:
        if isinstance(content, Checksum):
            files[name] = content
            continue
        files[name] = Checksum.of_bytes(content)
        if run.folders.find(files[name]) is None:
            run.workspace.stage_bytes(content)
    return files


def _make_paraphrase_files(plan: Plan) -> dict[str, bytes]:
    wordings = [
        (episode.policy.instruction, episode.survey.recording.paraphrases) for episode in plan.episodes
    ]
    content = build_paraphrases_file(wordings)
    return {PARAPHRASES_FILE: content} if content else {}


def _read_label_files(plan: Plan) -> dict[str, bytes]:
    """Return the source's label files by their paths in the analysis folder, such as `source/meta.json`."""
    contents = {}
    for collection, files in enumerate(plan.label_files):
        folder = f"source/{collection}" if len(plan.label_files) > 1 else "source"
        for name, file in files.items():
            if file.readable.is_file() and file.size <= MAX_SIDECAR_BYTES:
                contents[f"{folder}/{name}"] = file.readable.read_bytes()
            else:
                plan.notices.append(
                    f"{file.path}: too large or unreadable, so the analysis folder has no copy."
                )
    return contents


def _make_dataset_info(plan: Plan, schema: Schema, receipts: Sequence[EpisodeReceipt]) -> DatasetInfo:
    cameras = plan.schema.camera_names
    frame_digests = {}
    for camera in cameras:
        episode_digests = [receipt.source_digests[columns.image(camera)] for receipt in receipts]
        frame_digests[camera] = digest_values(episode_digests)[:16]
    episodes = [
        _make_episode_info(episode, receipt, cameras)
        for episode, receipt in zip(plan.episodes, receipts, strict=True)
    ]
    surveys = [episode.survey for episode in plan.episodes]
    formats = {survey.location.source.format for survey in surveys}
    # The layout of a user's reader is the name of its class, which must not change a policy folder.
    layouts = {survey.provenance.layout for survey in surveys if survey.location.source.format != "custom"}
    credits = [work for survey in surveys for work in survey.provenance.credits]
    return DatasetInfo(
        name=plan.name,
        synthetic=any(survey.provenance.synthetic for survey in surveys),
        source_format=formats.pop() if len(formats) == 1 else None,
        layouts=tuple(sorted(layouts)),
        credits=tuple(dict.fromkeys(credits)),
        features=schema,
        clocks={name: str(plan.clocks[name]) for name in sorted(plan.clocks)},
        pairing=surveys[0].recording.pairing,
        recordings=digest_recordings(receipts),
        frames=frame_digests,
        episodes=tuple(episodes),
    )


def _make_episode_info(
    episode: PlannedEpisode, receipt: EpisodeReceipt, cameras: Sequence[str]
) -> EpisodeInfo:
    if "unmarked" in receipt.frame_kinds:  # The survey's verdict applies to unmarked frames only.
        color = episode.survey.color
    elif "marked" in receipt.frame_kinds:
        color = ColorVerdict("marker", "rgb")
    else:
        color = ColorVerdict("raw", "rgb")
    content_columns = [columns.STATE, columns.ACTION, *map(columns.image, cameras)]
    return EpisodeInfo(
        length=episode.survey.recording.length,
        task=episode.policy.instruction,
        execution_start=receipt.execution_start,
        color_rule=color.rule,
        color_order=color.order,
        content=digest_values([receipt.source_digests[column] for column in content_columns])[:16],
        collection=episode.policy.collection_rank,
    )


def _make_encoded_episode(workspace: Workspace, receipt: EpisodeReceipt) -> EncodedEpisode:
    def load_tables() -> Tables:
        state = workspace.load_array(receipt.state)
        action = workspace.load_array(receipt.action)
        return Tables(state, action, receipt.execution_start)

    def load_histograms() -> Any:
        assert receipt.videos  # Only a folder with videos asks for the histograms.
        return workspace.load_array(receipt.videos.histograms)

    shard = receipt.shard.file if receipt.shard else None
    videos = receipt.videos.files if receipt.videos else {}
    return EncodedEpisode(load_tables, load_histograms, shard, videos)


def _make_labelled_episode(
    workspace: Workspace, episode: PlannedEpisode, receipt: EpisodeReceipt
) -> LabelledEpisode:
    survey = episode.survey
    annotations = survey.annotations
    if receipt.labels:
        annotations = replace(annotations, segments=receipt.labels.segments)
    labels = receipt.labels or LabelReceipt()
    return LabelledEpisode(
        survey.location.number,
        _as_valid_unicode(str(survey.location.file)),
        survey.provenance.captures,
        _as_valid_unicode(episode.identity.task),
        episode.identity.spec,
        annotations,
        partial(_load_step_labels, workspace, labels.file),
        labels.names,
    )


def _as_valid_unicode(text: str) -> str:
    """Replace the bytes of a path that are not UTF-8, since Parquet cannot store them."""
    return text.encode(errors="replace").decode()


def _load_step_labels(workspace: Workspace, file: Checksum | None) -> StepLabels:
    if file is None:
        return {}
    labels: StepLabels = json.loads(workspace.get_staged_path(file).read_bytes())
    return labels


def _make_provenance(plan: Plan, receipts: Sequence[EpisodeReceipt]) -> dict[str, Any]:
    """Return the content of the analysis folder's provenance file."""
    surveys = [episode.survey for episode in plan.episodes]
    collections = [
        {
            "root": identity.root,
            "task": identity.task,
            "config": identity.config,
            "embodiment": identity.embodiment,
        }
        for identity in dict.fromkeys(episode.identity for episode in plan.episodes)
    ]
    colors = []
    for survey, receipt in zip(surveys, receipts, strict=True):
        color: dict[str, Any] = {"frames": dict(sorted(receipt.frame_kinds.items()))}
        if "unmarked" in receipt.frame_kinds:
            color["evidence"] = survey.color.evidence
        colors.append(color)
    return {
        "collections": collections,
        "signatures": [survey.recording.signature for survey in surveys],
        "frame_signatures": [survey.recording.frame_signature for survey in surveys],
        "has_own_spec": plan.options.task_spec is not None,
        "layouts": sorted({survey.provenance.layout for survey in surveys}),
        "fields": plan.find_field_destinations(),
        "color": colors,
        "skipped": sorted(map(str, plan.problems)),
        "labels_left_out": sorted(set(map(str, plan.label_problems))),
        "blind_key": plan.blind_key,
    }


def _describe_lost_pictures(info: DatasetInfo, authorship: Authorship) -> list[str]:
    """Name the pictures of a text from an earlier run that no folder holds."""
    lost = [name for name in list_picture_names(authorship.prose or "") if name not in authorship.pictures]
    if not lost:
        return []
    return [f"{info.name}: the cards name {', '.join(lost)}, which no folder holds. Pass --card again."]


def _describe_copies(info: DatasetInfo) -> list[str]:
    distinct = len({episode.content for episode in info.episodes})
    if distinct == len(info.episodes):
        return []
    return [
        f"{info.name}: {format_count(len(info.episodes), 'episode')}, {distinct:,} distinct. The others are "
        "copies, with the same states, actions and frames. Splits and the audit count each once."
    ]
