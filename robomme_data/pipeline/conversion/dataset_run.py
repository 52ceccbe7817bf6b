"""Find what one run still has to do for one dataset, given the receipts and files of earlier runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.jobs import EncodeJob, RecheckJob
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.pipeline.conversion.preflight import estimate_shard_bytes, estimate_video_bytes
from robomme_data.pipeline.conversion.receipts import EpisodeReceipt, ShardReceipt, read_receipt
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.storage.formats.arrow import Stamp, restamp_shard


class DatasetRun:
    """A dataset's plan, together with its claimed workspace and its output folders.

    A shard's *stamp* is the episode index, instruction and rate that its rows hold. A shard gets another
    stamp without being encoded again.
    """

    def __init__(self, plan: Plan, workspace: Workspace) -> None:
        self.plan = plan
        self.workspace = workspace
        self.folders = OutputFolders(workspace, trust_dates=not plan.options.overwrite)
        self._video_spans = frozenset(
            target.video_span for target in plan.options.targets if target.video_span
        )
        self._verified_copies: dict[Checksum, Path | None] = {}

    def make_recheck_jobs(self, indices: Iterable[int]) -> Iterator[RecheckJob]:
        """Yield a job for each of these episodes whose source file got a new date after encoding."""
        for index in indices:
            episode = self.plan.episodes[index]
            receipt = read_receipt(self.workspace, episode.key)
            if receipt and receipt.source_state != episode.survey.state:
                yield RecheckJob(
                    workspace=self.workspace,
                    key=episode.key,
                    survey=episode.survey,
                    schema=self.plan.schema,
                    earlier=receipt,
                )

    def make_encode_jobs(self, indices: Iterable[int]) -> Iterator[tuple[EncodeJob, float]]:
        """Yield a job for each of these episodes that lacks a file, with the bytes that it will write."""
        options = self.plan.options
        for index in indices:
            episode = self.plan.episodes[index]
            receipt = self._read_usable_receipt(episode)
            lacks_shard = options.needs_shards and not self._has_shard(receipt, index)
            lacks_videos = options.needs_videos and not self._has_videos(receipt)
            if not (lacks_shard or lacks_videos):
                continue
            job = EncodeJob(
                workspace=self.workspace,
                key=episode.key,
                survey=episode.survey,
                schema=self.plan.schema,
                stamp=self._make_stamp(index),
                image_codec=options.image_codec if lacks_shard else None,
                video=self.plan.video,
                video_spans=self._video_spans if lacks_videos else frozenset(),
                earlier=receipt,
            )
            yield job, self._estimate_bytes(job, episode)

    def drop_episode(self, key: str, problems: Sequence[Problem]) -> None:
        """Remove a bad episode from the plan, and record its problems."""
        self.plan.episodes = [episode for episode in self.plan.episodes if episode.key != key]
        self.plan.problems += problems

    def collect_receipts(self) -> list[EpisodeReceipt]:
        """Return the receipt of every episode, after giving each shard the stamp that the plan wants."""
        receipts = [self._require_receipt(episode) for episode in self.plan.episodes]
        if not self.plan.options.needs_shards:
            return receipts
        references = Counter(receipt.shard.file for receipt in receipts if receipt.shard)
        for index, episode in enumerate(self.plan.episodes):
            old = receipts[index].shard
            if old is None or old.stamp == self._make_stamp(index):
                continue
            new = self._restamp(old, self._make_stamp(index))
            receipts[index] = receipts[index].model_copy(update={"shard": new})
            self.workspace.write_receipt(episode.key, receipts[index])
            if new is None:  # The receipt now tells the next run to encode this shard again.
                raise self._make_lost_files_error()
            references[new.file] += 1
            references[old.file] -= 1
            if not references[old.file]:  # Otherwise renumbering would need the space of all shards twice.
                self.workspace.get_staged_path(old.file).unlink(missing_ok=True)
        return receipts

    def _restamp(self, shard: ShardReceipt, stamp: Stamp) -> ShardReceipt | None:
        """Stage a copy of the shard with another stamp. Return None if the shard is lost or damaged."""
        path = self._find_verified_copy(shard.file)
        if path is None:
            return None
        temporary = self.workspace.make_temporary_path()
        restamp_shard(path, temporary, stamp)
        return shard.model_copy(update={"file": self.workspace.stage_file(temporary), "stamp": stamp})

    def _find_verified_copy(self, file: Checksum) -> Path | None:
        """Find a shard and read all of it. A new stamp gives it a new checksum, which would hide damage."""
        if file not in self._verified_copies:
            path = self.folders.find(file)
            is_intact = path is not None and Checksum.of_file(path) == file
            self._verified_copies[file] = path if is_intact else None
        return self._verified_copies[file]

    def _make_stamp(self, index: int) -> Stamp:
        instruction = self.plan.episodes[index].policy.instruction
        return Stamp(index, instruction, float(self.plan.clocks["declared"]))

    def _estimate_bytes(self, job: EncodeJob, episode: PlannedEpisode) -> float:
        schema = self.plan.schema
        videos = len(job.video_spans)
        if not schema.has_video_demo:  # All spans are then the same, and share one video.
            videos = min(videos, 1)
        size = videos * estimate_video_bytes(episode, schema)
        if job.image_codec:
            size += estimate_shard_bytes(episode, schema, job.image_codec)
        return size

    def _require_receipt(self, episode: PlannedEpisode) -> EpisodeReceipt:
        receipt = read_receipt(self.workspace, episode.key)
        if receipt is None:
            raise self._make_lost_files_error()
        return receipt

    def _read_usable_receipt(self, episode: PlannedEpisode) -> EpisodeReceipt | None:
        receipt = read_receipt(self.workspace, episode.key)
        if receipt is None or receipt.source_state != episode.survey.state:
            return None
        return receipt if all(map(self._is_staged_intact, receipt.private_files)) else None

    def _is_staged_intact(self, file: Checksum) -> bool:
        path = self.workspace.get_staged_path(file)
        return path.is_file() and Checksum.of_file(path) == file

    def _has_shard(self, receipt: EpisodeReceipt | None, index: int) -> bool:
        shard = receipt.shard if receipt else None
        if shard is None or shard.image_codec != self.plan.options.image_codec:
            return False
        if shard.stamp == self._make_stamp(index):
            return self.folders.find(shard.file) is not None
        return self._find_verified_copy(shard.file) is not None

    def _has_videos(self, receipt: EpisodeReceipt | None) -> bool:
        videos = receipt.videos if receipt else None
        if videos is None or videos.settings != self.plan.video:
            return False
        if not self._video_spans.issubset(videos.files):
            return False
        files = [file for span in self._video_spans for file in videos.files[span].values()]
        return all(map(self.folders.find, files))

    def _make_lost_files_error(self) -> DataError:
        cause = "files were lost or damaged during the conversion"
        return DataError(Problem(self.workspace.root, cause, advice="Run the same command again."))
