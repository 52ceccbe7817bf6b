"""What is left to encode of each dataset, and running those jobs a piece of the source at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum
from robomme_data.core.processes import Progress
from robomme_data.pipeline.conversion.engines import Engine, Failures
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.jobs import EncodeJob, Job, RecheckJob, restamp
from robomme_data.pipeline.conversion.options import Options, Share
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.pipeline.conversion.preflight import require_disk_space, shard_bytes, video_bytes
from robomme_data.pipeline.conversion.workspace import Receipt, Workspace
from robomme_data.sources.unpacking import Unpacker
from robomme_data.storage.formats.arrow import Stamp


class DatasetRun:
    def __init__(self, plan: Plan, workspace: Workspace, options: Options) -> None:
        self.plan = plan
        self.workspace = workspace
        self.options = options
        self.folders = OutputFolders(workspace, distrust=options.overwrite)
        self._video_spans = frozenset(target.video_span for target in options.targets if target.video_span)
        self._checked: dict[Checksum, Path | None] = {}

    def recheck_jobs(self, indices: Iterable[int]) -> Iterator[RecheckJob]:
        """A job for each of these episodes that was encoded, and whose file was touched since."""
        for episode in map(self.plan.episodes.__getitem__, indices):
            receipt = self.workspace.read_receipt(episode.key)
            if receipt and receipt.source_state != episode.survey.state:
                yield RecheckJob(
                    workspace=self.workspace,
                    key=episode.key,
                    survey=episode.survey,
                    features=self.plan.features,
                    earlier=receipt,
                )

    def pending_jobs(self, indices: Iterable[int]) -> Iterator[tuple[EncodeJob, float]]:
        """A job for each of these episodes that lacks something, with the bytes that it will write."""
        plan, options = self.plan, self.options
        for index in indices:
            episode = plan.episodes[index]
            receipt = self._usable_receipt(episode)
            needs_shard = options.needs_shards and not (receipt and self._has_shard(receipt, index))
            needs_videos = options.needs_videos and not (receipt and self._has_videos(receipt))
            if not (needs_shard or needs_videos):
                continue
            job = EncodeJob(
                workspace=self.workspace,
                key=episode.key,
                survey=episode.survey,
                features=plan.features,
                swapped=episode.survey.color.order == "bgr",
                stamp=self._stamp(index),
                image_codec=options.image_codec if needs_shard else None,
                video=plan.video,
                video_spans=self._video_spans if needs_videos else frozenset(),
                earlier=receipt,
            )
            size = needs_shard * shard_bytes(episode, plan.features, options.image_codec)
            # Only a video demonstration makes the spans differ, and its length is not known yet.
            videos = len(job.video_spans) if plan.features.has_video_demo else needs_videos
            yield job, size + videos * video_bytes(episode, plan.features)

    def drop(self, key: str, problems: Sequence[Problem]) -> None:
        self.plan.episodes = [episode for episode in self.plan.episodes if episode.key != key]
        self.plan.problems += problems

    def final_receipts(self) -> list[Receipt]:
        """Each episode's receipt, its shard bearing the number and instruction that it now has."""
        found = [self.workspace.read_receipt(episode.key) for episode in self.plan.episodes]
        if len(receipts := list(filter(None, found))) < len(found):
            raise self._vanished()
        uses = Counter(receipt.shard.file for receipt in receipts if receipt.shard)
        for index, (episode, receipt) in enumerate(zip(self.plan.episodes, receipts, strict=True)):
            if self.options.needs_shards and receipt.shard and receipt.shard.stamp != self._stamp(index):
                if (shard := self._checked_copy(file := receipt.shard.file)) is None:
                    self.workspace.write_receipt(episode.key, receipt.model_copy(update={"shard": None}))
                    raise self._vanished()
                receipts[index] = restamp(self.workspace, episode.key, receipt, shard, self._stamp(index))
                uses.update({file: -1, receipts[index].shard.file: 1})  # type: ignore[union-attr]
                if not uses[file]:  # or renumbering would need the space of all shards twice
                    self.workspace.staged(file).unlink(missing_ok=True)
        return receipts

    def _checked_copy(self, file: Checksum) -> Path | None:
        """Renumbering gives a shard a new checksum, which would hide damage, so the old one is checked."""
        if file not in self._checked:
            path = self.folders.find(file)
            self._checked[file] = path if path and Checksum.of_file(path) == file else None
        return self._checked[file]

    def _vanished(self) -> DataError:
        cause = "files were lost or damaged during the conversion"
        return DataError(Problem(self.workspace.root, cause, advice="Run the same command again."))

    def _stamp(self, index: int) -> Stamp:
        return Stamp(index, self.plan.episodes[index].policy.task, float(self.plan.clocks["declared"]))

    def _usable_receipt(self, episode: PlannedEpisode) -> Receipt | None:
        receipt = self.workspace.read_receipt(episode.key)
        if receipt is None or receipt.source_state != episode.survey.state:
            return None
        return receipt if all(map(self._is_staged_intact, receipt.private_files)) else None

    def _is_staged_intact(self, file: Checksum) -> bool:
        path = self.workspace.staged(file)
        return path.is_file() and Checksum.of_file(path) == file

    def _has_shard(self, receipt: Receipt, index: int) -> bool:
        if not (shard := receipt.shard) or shard.image_codec != self.options.image_codec:
            return False
        return bool(
            (self.folders.find if shard.stamp == self._stamp(index) else self._checked_copy)(shard.file)
        )

    def _has_videos(self, receipt: Receipt) -> bool:
        videos = receipt.videos
        if videos is None or videos.settings != self.plan.video or self._video_spans - videos.files.keys():
            return False
        files = (file for span in self._video_spans for file in videos.files[span].values())
        return all(map(self.folders.find, files))


class Encoder:
    def __init__(self, out: Path, engine: Engine, unpacker: Unpacker, progress: Progress) -> None:
        self._out, self._engine, self._unpacker, self._progress = out, engine, unpacker, progress
        self._encoded: dict[tuple[str, str], int] = {}  # images, by dataset and receipt
        self._images_done = 0

    @property
    def width(self) -> int:
        return self._engine.parallel_jobs

    @property
    def images(self) -> int:
        return sum(self._encoded.values())

    def episodes_encoded(self, run: DatasetRun) -> int:
        return sum((run.plan.name, episode.key) in self._encoded for episode in run.plan.episodes)

    def encode(self, runs: Sequence[DatasetRun], share: Share, *, share_of_rest: float = 1) -> None:
        """Encode what is missing, and drop the episodes that turn out bad.

        `share_of_rest` is their part of the remaining work, for the estimates of space and time.
        """
        shares = list(zip(runs, share.of([len(run.plan.episodes) for run in runs]), strict=True))
        # An episode that is bad by now stays pending, and fails below.
        self._run([job for run, own in shares for job in run.recheck_jobs(own)], share_of_rest)
        pending = [(run, job, size) for run, own in shares for job, size in run.pending_jobs(own)]
        jobs = [job for _, job, _ in pending]
        unpacked = self._unpacker.bytes_needed(job.survey.location.file for job in jobs)
        require_disk_space(self._out, sum(size for _, _, size in pending) / share_of_rest + unpacked)
        failures = self._run(jobs, share_of_rest)
        for position, (run, job, _) in enumerate(pending):
            if position in failures:
                run.drop(job.key, failures[position])
            else:
                self._encoded[run.plan.name, job.key] = job.images

    def _run(self, jobs: Sequence[Job], share_of_rest: float) -> Failures:
        total = self._images_done + round(sum(job.images for job in jobs) / share_of_rest)
        failures: Failures = {}
        positions = range(len(jobs))
        for piece in self._unpacker.pieces(
            positions, lambda at: jobs[at].survey.location.files, self._engine.parallel_jobs
        ):
            failures |= {at: tuple(problems) for at, problems in piece.failed}
            if ready := [jobs[at] for at in piece.ready]:
                found = self._engine(ready, lambda done, _: self._progress(self._images_done + done, total))
                failures |= {piece.ready[position]: problems for position, problems in found.items()}
                self._images_done += sum(job.images for job in ready)
        if share_of_rest == 1:
            self._images_done = 0
        return failures
