"""The answer stream of one dataset, as `load_analysis` returns it.

Methods import scipy and matplotlib when they run, since a training job opens this class for its labels.
"""

import json
from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robomme_data.annotations import Segment
from robomme_data.answers import reach
from robomme_data.answers.answers import read_answers
from robomme_data.answers.guessing import guessing_table, scoring_of
from robomme_data.answers.requirements import share
from robomme_data.answers.tables import PROVENANCE_FILE
from robomme_data.answers.targets import COMPLETED, SUBGOALS, episode_labels
from robomme_data.answers.views import views_at_recall
from robomme_data.core.bounded_cache import BoundedCache
from robomme_data.core.clocks import Clock, Number
from robomme_data.dataset.dataset import Dataset, Folder
from robomme_data.dataset.finding import locate
from robomme_data.errors import DataError, DatasetNotFoundError, Problem, UsageError, whole_number
from robomme_data.history.sampler import Sampler
from robomme_data.kinds import POLICY
from robomme_data.loaders.labels import EpisodeLabels
from robomme_data.loaders.selection import chosen_episodes
from robomme_data.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEPS_FILE = "steps.parquet"
_CACHED_LABEL_STEPS = 500_000
_MIN_ALPHA = 1e-4  # a smaller one needs too many shuffles


class Analysis:
    """The answers and annotations of one dataset. Nothing here may reach a policy at evaluation."""

    def __init__(self, folder: Folder, frames: str | PathLike[str] | None = None) -> None:
        self.folder = folder
        self.info = folder.info
        self._frames = frames
        self._labels = BoundedCache[EpisodeLabels](
            _CACHED_LABEL_STEPS, lambda labels: len(labels.targets["label.subtask"])
        )

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row per episode: its seed, lengths, scene fields and the landmarks that the spec defines."""
        return self._read("episodes")

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row per annotated segment, unmerged. `stop` is exclusive."""
        return self._read("segments")

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row per step, for sources that label each one (RoboMME); else empty."""
        has_steps = _STEPS_FILE in self.folder.manifest.files
        return self._read("steps") if has_steps else pd.DataFrame(columns=["episode_index", "frame_index"])

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The source files, where each of their fields went, and what was skipped."""
        content: dict[str, Any] = json.loads(self.folder.file(PROVENANCE_FILE).read_bytes())
        return content

    @cached_property
    def specs(self) -> dict[str, TaskSpec]:
        """By the `task_name` of `episodes`, as they stood at conversion."""
        return {spec["name"]: TaskSpec.model_validate(spec) for spec in self.provenance["specs"]}

    @cached_property
    def policy_folder(self) -> Path:
        """The folder that holds these episodes' pixels."""
        policy = locate(self._frames, *POLICY) if self._frames else self._policy_sibling()
        if policy is None:
            advice = "Pass load_analysis(..., frames=FOLDER)."
            raise DatasetNotFoundError(
                Problem(self.folder.path, "no Arrow or LeRobot folder is beside it", advice=advice)
            )
        policy.require_finished()
        policy.require_same_recordings(self.folder)
        return policy.path

    def timeline(self, window_seconds: Number = 60) -> pd.DataFrame:
        """A row per episode: its length and the gap from cue to recall, in frames and on each clock.

        From `reaching_clock` steps a second on, a window of `window_seconds` holds the cue as recall starts.
        """
        return reach.timeline_table(self, window_seconds)

    def coverage(
        self,
        history: Sampler,
        *,
        clock: Clock = "declared",
        action_horizon: int = 1,
        episodes: int | Iterable[int] | None = None,
    ) -> pd.DataFrame:
        """A row per episode: how much of the cue `history` holds while the policy must recall it.

        With `action_horizon`, recall begins at the first step whose action chunk reaches into it.
        """
        return reach.coverage_table(self, history, clock, action_horizon, episodes)

    def smallest_cover(
        self, history: Sampler, *, clock: Clock = "declared", throughout: bool = True
    ) -> Sampler | None:
        """The smallest sampler like `history` that holds the cue in every episode, or None if none does.

        That is at every recall step, or without `throughout` at the first.
        """
        return reach.smallest_cover(self, history, clock, throughout=throughout)

    def balance(self, alpha: float = 0.001, *, accuracy: float = 0.5, seed: int = 0) -> pd.DataFrame:
        """A row per chi-square test. `power` is against a fault that lets a guess reach `accuracy`."""
        from robomme_data.answers.balance import balance_table

        alpha, accuracy = share("alpha", alpha, _MIN_ALPHA), share("accuracy", accuracy)
        return balance_table(read_answers(self), alpha, accuracy, whole_number("seed", seed, minimum=0))

    def shortcuts(self, alpha: float = 0.01, *, seed: int = 0) -> pd.DataFrame:
        """A row per clue and answer: whether the one predicts the other. `alpha` holds for all together."""
        from robomme_data.answers.shortcuts import shortcut_table

        return shortcut_table(self, share("alpha", alpha, _MIN_ALPHA), whole_number("seed", seed, minimum=0))

    def cue_pixels(self, episodes: int | Iterable[int] | None = None) -> pd.DataFrame:
        """A row per episode and camera: the order of the tiles in the frames, against the label."""
        from robomme_data.answers.color_check import cue_pixel_table

        return cue_pixel_table(self, set(chosen_episodes(episodes, len(self.episodes))), limit=None)

    def score(self, events: Iterable[str], *, task: str | None = None) -> float:
        """An episode's score by the task spec, from its events in the order that they happened."""
        return scoring_of(self, task).score(events)

    def guessing(self) -> pd.DataFrame:
        """A row per task: what a policy earns that moves perfectly and has to guess the order."""
        return guessing_table(self)

    def results(self, file: str | PathLike[str], *, confidence: float = 0.95) -> pd.DataFrame:
        """Summarise an evaluation (CSV or JSON Lines, a row per episode) by task, suite and cue order."""
        from robomme_data.answers.results import results_table

        if not isinstance(file, str | PathLike):
            raise UsageError(f"file must be the path of one results file, not {file!r}")
        return results_table([Path(file).expanduser()], [self], share("confidence", confidence))

    def plot_timeline(
        self, *histories: Sampler, clock: Clock = "declared", episode: int | None = None
    ) -> "Figure":
        """Each window, as it stands when recall starts, laid over an episode's phases."""
        from robomme_data.answers.figures import timeline_figure

        return timeline_figure(self, views_at_recall(self, histories, [clock], episode))

    def plot_film_strip(
        self, *histories: Sampler, clock: Clock = "declared", episode: int | None = None
    ) -> "Figure":
        """What each window shows of the main camera when recall starts."""
        from robomme_data.answers.figures import film_strip_figure

        return film_strip_figure(self, views_at_recall(self, histories, [clock], episode))

    def plot_cue_by_layout(self) -> "Figure":
        """How often each cue order meets each layout."""
        from robomme_data.answers.figures import cue_by_layout_figure

        return cue_by_layout_figure(self)

    def episode_labels(self, episode: int) -> EpisodeLabels:
        """The targets that `load_windows(..., labels=self)` adds to that episode's samples."""
        (episode,) = chosen_episodes(whole_number("episode", episode, minimum=0), len(self.info.episodes))
        return self._labels.get(episode, lambda: self._read_labels(episode))

    def _policy_sibling(self) -> Folder | None:
        """A conversion with `--to lerobot` leaves an earlier Arrow folder as it was, which may be stale."""
        dataset = Dataset.around(self.folder)
        return dataset.current(POLICY) or next(
            (each for each in dataset.folders if each.kind in POLICY), None
        )

    def _read_labels(self, episode: int) -> EpisodeLabels:
        rows = self.segments[self.segments["episode_index"] == episode]
        segments = [
            Segment(int(row.start), int(row.stop), row.text, None if pd.isna(row.phase) else row.phase)
            for row in rows.itertuples()
        ]
        step_labels = {}
        if _STEPS_FILE in self.folder.manifest.files:
            with self.folder.file(_STEPS_FILE).open("rb") as file:
                steps = pq.ParquetFile(file, pre_buffer=False)
                names = [name for name in (*SUBGOALS, COMPLETED) if name in steps.schema_arrow.names]
                step_labels = steps.read_row_group(episode, names, use_threads=False).to_pydict()
        seed = self.episodes["seed"][episode]
        length = self.info.episodes[episode].length
        return episode_labels(length, segments, step_labels, None if pd.isna(seed) else int(seed))

    def _read(self, name: str) -> pd.DataFrame:
        path = self.folder.file(f"{name}.parquet")
        try:
            with path.open("rb") as file:
                table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError(Problem(path, f"damaged table ({error})", advice="Convert again.")) from error
        return pd.DataFrame({name: _series(table[name]) for name in table.column_names})

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.folder.path, self.folder.manifest.fingerprint, self._frames)

    def __repr__(self) -> str:
        return f"Analysis({str(self.folder.path)!r}, episodes={len(self.info.episodes)})"


def _reopened(path: Path, fingerprint: str, frames: str | PathLike[str] | None) -> Analysis:
    return Analysis(Folder.unchanged(path, fingerprint), frames)


def _series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_nested(column.type):
        return pd.Series(column.to_pylist(), dtype=object)  # lists and dicts, not NumPy arrays
    if pa.types.is_integer(column.type) and column.null_count:
        return pd.Series(column.to_pylist(), dtype="Int64")  # as floats, large seeds would round
    return column.to_pandas(use_threads=False)
