"""One data set's way through a conversion: what is left to encode, and what has been."""

from collections.abc import Iterable, Iterator, Sequence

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
        self.encoded = 0  # episodes that this run had to encode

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
            needs_shard = ARROW in options.to and not (receipt and self._has_shard(receipt))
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
        receipts = []
        for index, episode in enumerate(self.plan.episodes):
            receipt = self.workspace.read_receipt(episode.key)
            if receipt is None:
                raise self._vanished()
            if ARROW in self.options.to and receipt.shard and receipt.shard.stamp != self._stamp(index):
                if (shard := self.folders.find(receipt.shard.file)) is None:
                    raise self._vanished()
                receipt = restamp(self.workspace, episode.key, receipt, shard, self._stamp(index))
            receipts.append(receipt)
        return receipts

    def _vanished(self) -> DataError:
        cause = "files vanished from it during the conversion"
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

    def _has_shard(self, receipt: Receipt) -> bool:
        shard = receipt.shard
        return bool(shard and shard.image_codec == self.options.image_codec and self.folders.find(shard.file))

    def _has_videos(self, receipt: Receipt) -> bool:
        videos = receipt.videos
        return bool(
            videos
            and videos.settings == self.plan.video
            and all(map(self.folders.find, videos.files.values()))
        )
