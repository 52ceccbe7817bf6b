"""Training samples from a dataset's files."""

import io
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.clocks import step_after
from robomme_data.core.digests import digest_of
from robomme_data.core.episode import Tables
from robomme_data.core.errors import UsageError
from robomme_data.core.files import cache_folder, write_atomically
from robomme_data.history.buffer import HistoryBuffer, matched
from robomme_data.history.rollout import GivenEncoder
from robomme_data.history.sample import Assembly, Transform
from robomme_data.history.sampler import PixelUse, Sample, Steps
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.epoch import Epoch
from robomme_data.loading.extras import Extras, rows_at
from robomme_data.loading.frames import FrameRequests
from robomme_data.loading.kept_frames import KeptFrames, Lane
from robomme_data.storage.formats.features import FeatureStore
from robomme_data.storage.paraphrases import PARAPHRASES_FILE, read_paraphrases

_SCORE_CACHE_BYTES = 32 << 20
_SCORED_AT_ONCE = 32


@dataclass(frozen=True)
class SampleReader:
    """Gives each dataset's assembly its values, and adds the targets to the inputs that it builds."""

    episodes: Episodes
    assemblies: Sequence[Assembly]  # by dataset
    image_size: tuple[int, int] | None
    action_horizon: int
    fast_resize: bool
    threads: int | None
    kept: KeptFrames
    transform: Transform | None  # for its callers to apply, once a sample is whole
    instructions: Literal["seen", "unseen"] | None
    seed: object
    epoch: Epoch = field(default_factory=Epoch)
    extras: Extras = field(default_factory=Extras, repr=False)
    scores: BoundedCache[NDArray[np.float32]] = field(
        default_factory=lambda: BoundedCache(_SCORE_CACHE_BYTES, attrgetter("nbytes")), repr=False
    )
    _paraphrases: BoundedCache[list[list[str]]] = field(
        default_factory=lambda: BoundedCache(1 << 16), repr=False
    )

    @cached_property
    def action_offsets(self) -> list[Steps]:
        """By dataset, the rows from a step to each action of its chunk."""
        # Actions are absolute targets, so the last of each `pace` steps stands for them all.
        kept = range(1, self.action_horizon + 1)
        by_pace = {
            pace: np.array([step_after(count, pace) - 1 for count in kept], np.int64)
            for pace in {each.pace for each in self.assemblies}
        }
        return [by_pace[each.pace] for each in self.assemblies]

    def read(self, positions: Sequence[tuple[int, int]]) -> list[Sample]:
        """The sample at each episode and step."""
        frames = self.frame_requests()
        places = [(StoredEpisode(self, episode, frames), step) for episode, step in positions]
        started = [stored.start(step) for stored, step in places]
        frames.decode()
        frames.keep_in(self.kept)
        return [
            inputs() | stored.targets(step) for inputs, (stored, step) in zip(started, places, strict=True)
        ]

    def stored(self, episode: int) -> "StoredEpisode":
        """For its numbers. Its frames are never decoded."""
        return StoredEpisode(self, episode, self.frame_requests())

    def history_steps(self, episode: int, step: int) -> Steps:
        stored = self.stored(episode)
        steps: Steps = stored.assembly.indices(stored, step).get(columns.HISTORY_STEPS, np.empty(0, np.int64))
        return steps

    def observation(self, episode: int, step: int) -> Sample:
        frames = FrameRequests()
        stored = StoredEpisode(self, episode, frames)
        always, sampled = stored.assembly.required_keys
        observation = {key: stored.rows(key, np.array([step]))[0] for key in (*sampled, *always)}
        frames.decode()
        return observation | stored.constants(step) | stored.previous_action(step)

    def paraphrases(self, episode: int) -> list[str]:
        """The instructions that its samples draw from."""
        ref, kind = self.episodes[episode], self.instructions
        if kind is None:
            return [ref.info.task]

        def read() -> list[list[str]]:
            ref.store.folder.fetch_file(PARAPHRASES_FILE)  # which the files of chosen episodes leave out
            return read_paraphrases(ref.store.folder, kind)

        return self._paraphrases.get(ref.dataset, read)[ref.index]

    def buffer(
        self, datasets: Sequence[int], encoder: GivenEncoder, transform: Transform | None
    ) -> HistoryBuffer:
        """The one buffer that matches these datasets."""
        stores = self.episodes.features
        assembly, record = self.assemblies[datasets[0]], stores[datasets[0]].record if stores else None
        names = {name: mark for at in datasets for name, mark in self.assemblies[at].robot.datasets.items()}
        if any(
            self.assemblies[at] != assembly
            or (record and stores[at].record.frame_shapes != record.frame_shapes)
            for at in datasets
        ):
            raise UsageError(
                f"these datasets differ in their robot, cameras or clock, and a buffer serves one of them. "
                f"Pass dataset=, with a position in the list or one of: {', '.join(names)}"
            )
        has_images = assembly.cameras or set(assembly.history_cameras) - set(assembly.robot.features)
        if not assembly.decode and has_images:
            raise UsageError(
                "these samples hold encoded bytes, and a buffer gives pixels. For that buffer, "
                "load the same windows without decode=False"
            )
        # Without history cameras, only the sampler can tell the buffer which camera it looks at.
        buffer = HistoryBuffer(
            assembly.pixels.sampler if assembly.pixels and not assembly.history_cameras else assembly.history,
            assembly.clock,
            cameras=assembly.cameras,
            history_cameras=assembly.history_cameras,
            image_size=self.image_size,
            action_fps=assembly.clock / assembly.pace,
            fast_resize=self.fast_resize,
        )
        return matched(buffer, replace(assembly.robot, datasets=names), record, encoder, transform)

    def frame_requests(self, *, for_scores: bool = False) -> FrameRequests:
        encoded = not (self.assemblies[0].decode or for_scores)
        return FrameRequests(self.image_size, self.threads, self.fast_resize, encoded)


class StoredEpisode:
    """The `EpisodeValues` of a dataset's episode. Its frames are empty until `frames.decode()`."""

    def __init__(self, reader: SampleReader, episode: int, frames: FrameRequests) -> None:
        self._reader, self._episode, self._frames = reader, episode, frames
        self._ref = reader.episodes[episode]
        self.assembly = reader.assemblies[self._ref.dataset]
        self.action_offsets = reader.action_offsets[self._ref.dataset]
        self.execution_start = self._ref.info.execution_start
        self._tables: Tables | None = None
        self._lane: Lane | None = None

    def start(self, step: int) -> Callable[[], Sample]:
        """`Assembly.start`, with the frames that were kept if this step continues a reading in order."""
        assembly, history = self.assembly, self.assembly.history
        if history is not None and assembly.history_images:
            self._lane = self._reader.kept.follow(
                self._episode, step, lambda steps: history.retains(steps, assembly.moment(self, step))
            )
        return assembly.start(self, step)

    def constants(self, step: int) -> Sample:
        reader, texts = self._reader, self._reader.paraphrases(self._episode)
        if len(texts) == 1:
            return {columns.TASK: texts[0]}
        drawn = int(digest_of(reader.seed, reader.epoch.number, self._episode, step), 16)
        return {columns.TASK: texts[drawn % len(texts)]}

    def rows(self, key: str, steps: Steps) -> Any:
        if key == columns.STATE:
            return rows_at(self.states(), steps)
        if key in self.assembly.robot.columns:
            return self._reader.extras.rows(self._ref, key, steps)
        if key.startswith(columns.FEATURES_PREFIX):
            return self._features.rows(self._ref.index, key.removeprefix(columns.FEATURES_PREFIX), steps)
        lane = self._lane if self._lane and key in self.assembly.history_images else None
        return self._frames.add(self._ref, key.removeprefix(columns.IMAGE_PREFIX), steps, lane)

    def actions(self, steps: Steps) -> NDArray[np.float32]:
        return rows_at(self.all_actions(), np.where(steps < 0, steps, steps + self.assembly.action_lag))

    def tokens(self, camera: str, steps: Steps, positions: Steps) -> NDArray[Any]:
        return self._features.tokens(self._ref.index, camera, steps, positions)

    def states(self) -> NDArray[np.float32]:
        return self._read_tables().state

    def all_actions(self) -> NDArray[np.float32]:
        """The `action_columns`, joined, with a row per step."""
        if (joined := self.assembly.robot.action_columns) == (columns.ACTION,):
            return self._read_tables().action
        return self._reader.extras.actions(self._ref, joined)

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        return self._reader.scores.get(self._episode, lambda: self._read_scores(pixels))

    def subtask_starts(self) -> Sequence[int]:
        if (labels := self._ref.labels) and labels.subtask_starts:
            return labels.subtask_starts
        raise UsageError(
            f"{self.assembly.history!r} needs subtask labels, and episode {self._episode} has none"
        )

    def targets(self, step: int) -> Sample:
        robot, actions, steps = self.assembly.robot, self.all_actions(), step + self.action_offsets
        chunk, mask = actions.take(steps, axis=0, mode="clip"), steps < len(actions)
        if robot.relative:
            chunk -= robot.origin(self.states()[step])
        if step < self.execution_start:  # the demonstration's actions are the answer
            chunk[:], mask[:] = 0, False
        targets = {columns.ACTION: robot.padded(chunk), columns.ACTION_MASK: mask}
        if labels := self._ref.labels:
            targets |= self._reader.episodes.blank_labels
            targets |= labels.at(step)
        return targets

    def previous_action(self, step: int) -> Sample:
        """The action that led to a step, as a rollout pushes it."""
        start, pace, paired = self.execution_start, self.assembly.pace, step
        if self.assembly.robot.pairing == "observation_first":  # so it belongs to the step observed before
            paired = start + step_after(math.ceil((step - start) / pace) - 1, pace)
        if not self.assembly.robot.past_actions or paired < start:
            return {}
        row = min(paired + self.assembly.action_lag, step)
        return {columns.PREVIOUS_ACTION: self.all_actions()[row].copy()}

    @property
    def _features(self) -> FeatureStore:
        return self._reader.episodes.features[self._ref.dataset]

    def _read_tables(self) -> Tables:
        if self._tables is None:
            self._tables = self._ref.store.tables(self._ref.index)
        return self._tables

    def _read_scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        """Score the whole episode once, for the user's cache. No row depends on a later frame."""
        reader, ref, camera = self._reader, self._ref, self.assembly.robot.cameras[pixels.camera]
        if pixels.camera in self.assembly.robot.features:
            return self._features.scores(ref.index, camera)
        steps = pixels.scored_steps(ref.info.length - 1)
        pixels_of = (
            ref.index,
            camera,
            self._frames.shape(ref, camera),
            reader.fast_resize,
        )
        name = digest_of(*pixels_of)[:32]
        path = cache_folder() / pixels.name / ref.store.fingerprint / f"{name}.npy"
        with suppress(OSError, ValueError, EOFError):
            cached: NDArray[np.float32] = np.load(path, allow_pickle=False)
            if cached.shape == (len(steps), pixels.sampler.slots_per_frame):
                return cached

        score, rows = pixels.scorer(), []
        for first in range(0, len(steps), _SCORED_AT_ONCE):
            requests = reader.frame_requests(for_scores=True)
            frames = requests.add(ref, camera, steps[first : first + _SCORED_AT_ONCE])
            requests.decode()
            rows += [score(frame) for frame in frames]
        scores, content = np.stack(rows), io.BytesIO()
        np.save(content, scores)
        with suppress(OSError):  # a read-only home only costs time
            write_atomically(path, content.getvalue())
        return scores
