"""One data set's way through a conversion: what is left to encode, and what has been."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from robomme_data.conversion.folders import OutputFolders
from robomme_data.conversion.jobs import EncodeJob, RecheckJob, restamp
from robomme_data.conversion.options import Options
from robomme_data.conversion.plan import Plan, PlannedEpisode
from robomme_data.conversion.preflight import shard_bytes, video_bytes
from robomme_data.conversion.workspace import Receipt, Workspace
from robomme_data.core.digests import Checksum
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.manifest import ARROW
from robomme_data.writers.shard import Stamp


class DatasetRun:
    def __init__(self, plan: Plan, workspace: Workspace, options: Options) -> None:
        self.plan = plan
        self.workspace = workspace
        self.options = options
        self.folders = OutputFolders(workspace, distrust=options.overwrite)
        self._checked: dict[Checksum, Path | None] = {}

    def recheck_jobs(self, indices: Iterable[int]) -> Iterator[RecheckJob]:
        """A job for each of these episodes that was encoded, and whose file was touched since."""
        for episode in map(self.plan.episodes.__getitem__, indices):
            receipt = self.workspace.read_receipt(episode.key)
            if receipt and receipt.source_state != episode.survey.file_state:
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
            needs_shard = ARROW in options.to and not (receipt and self._has_shard(receipt, index))
            needs_videos = options.needs_videos and not (receipt and self._has_videos(receipt))
            if not (needs_shard or needs_videos):
                continue
            job = EncodeJob(
                workspace=self.workspace,
                key=episode.key,
                survey=episode.survey,
                features=plan.features,
                exchanged=episode.color.order == "bgr",
                stamp=self._stamp(index),
                image_codec=options.image_codec if needs_shard else None,
                video=plan.video if needs_videos else None,
                earlier=receipt,
            )
            size = needs_shard * shard_bytes(episode, plan.features, options.image_codec)
            yield job, size + needs_videos * video_bytes(episode, plan.features)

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
            if ARROW in self.options.to and receipt.shard and receipt.shard.stamp != self._stamp(index):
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
        return Stamp(index, self.plan.episodes[index].task, self.plan.video.fps)

    def _usable_receipt(self, episode: PlannedEpisode) -> Receipt | None:
        receipt = self.workspace.read_receipt(episode.key)
        if receipt is None or receipt.source_state != episode.survey.file_state:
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
        return bool(
            videos
            and videos.settings == self.plan.video
            and all(map(self.folders.find, videos.files.values()))
        )
