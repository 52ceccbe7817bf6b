"""`load_analysis`: a dataset's answers, with each of the audit's statistics as a method.

Methods import scipy and matplotlib when they run, since a training job opens this class for its labels.
"""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Literal

import pandas as pd

from robomme_data.answers.reader import AnalysisReader, as_path
from robomme_data.answers.task import joined, tasks_of, with_answers
from robomme_data.auditing.checks.coverage import coverage_table, smallest_cover, timeline_table
from robomme_data.auditing.checks.cue_colors import cue_pixel_table
from robomme_data.core.clocks import Clock, Number, exact
from robomme_data.core.errors import UsageError, whole_number
from robomme_data.core.tasks.spec import load_spec
from robomme_data.history.sampler import Sampler
from robomme_data.loading.selection import chosen_episodes
from robomme_data.storage.finding import locate
from robomme_data.storage.kinds import ANALYSIS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_ALPHA = 1e-4  # a smaller one needs too many shuffles


class Analysis(AnalysisReader):
    """The answers and annotations of one dataset. Nothing here may reach a policy at evaluation."""

    def timeline(self, window_seconds: Number = 60) -> pd.DataFrame:
        """A row per episode: its length and longest gap from cue to recall, in frames and on each clock.

        Args:
            window_seconds: `reaching_clock` is the lowest clock at which a window of this length holds the
                cue when recall starts.
        """
        return timeline_table(self, window_seconds)

    def coverage(
        self,
        history: Sampler,
        *,
        clock: Clock = "declared",
        action_horizon: int = 1,
        episodes: int | Iterable[int] | None = None,
        by: Literal["episode", "recall"] = "episode",
        history_cameras: Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """How much of the cue a window holds while the policy must recall it.

        Args:
            history: The sampler that picks the window.
            clock: Recorded steps a second: "declared", "sim", "video" or a number.
            action_horizon: Recall begins at the first step whose chunk of this many actions reaches into it.
            episodes: The `episode_index` values to use. The default is all.
            by: "episode" gives a row per episode, and "recall" one per row of `recalls`.
            history_cameras: The cameras of the history, of which one must see the cue. The default is all.
        """
        return coverage_table(
            self,
            history,
            clock,
            action_horizon=action_horizon,
            episodes=episodes,
            by=by,
            history_cameras=history_cameras,
        )

    def smallest_cover(
        self, history: Sampler, *, clock: Clock = "declared", throughout: bool = True
    ) -> Sampler | None:
        """The smallest sampler like `history` that holds the cue of every recall, or None if none does.

        Args:
            history: Gives the kind of sampler and its spacing.
            clock: Recorded steps a second: "declared", "sim", "video" or a number.
            throughout: True asks for the cue at every recall step, False only at the first.
        """
        return smallest_cover(tasks_of(self), history, clock, throughout=throughout)

    def balance(self, alpha: float = 0.001, *, accuracy: float = 0.5, seed: int = 0) -> pd.DataFrame:
        """A row per test of whether the answers are drawn evenly.

        Args:
            alpha: The significance level of each test.
            accuracy: `power` is measured against a fault that makes a guess right this often.
            seed: Fixes the shuffles.
        """
        from robomme_data.auditing.checks.balance import balance_table

        alpha, accuracy = _share("alpha", alpha, _MIN_ALPHA), _share("accuracy", accuracy)
        seed = whole_number("seed", seed, minimum=0)
        return joined({task.name: balance_table(task, alpha, accuracy, seed) for task in with_answers(self)})

    def shortcuts(self, alpha: float = 0.01, *, seed: int = 0) -> pd.DataFrame:
        """A row per clue and answer: whether the clue predicts the answer.

        Args:
            alpha: The significance level of all of a task's tests together.
            seed: Fixes the shuffles and the episodes that are drawn.
        """
        from robomme_data.auditing.checks.shortcuts import shortcut_results, shortcut_table

        alpha, seed = _share("alpha", alpha, _MIN_ALPHA), whole_number("seed", seed, minimum=0)
        return joined(
            {task.name: shortcut_table(shortcut_results(task, alpha, seed)) for task in with_answers(self)}
        )

    def cue_pixels(self, episodes: int | Iterable[int] | None = None) -> pd.DataFrame:
        """A row per episode and camera: the order of the tiles in the frames, against the label.

        Args:
            episodes: The `episode_index` values to use. The default is all.
        """
        task = max(tasks_of(self), key=lambda task: (bool(task.order), bool(task.spec.order)))
        return cue_pixel_table(task, set(chosen_episodes(episodes, len(self.episodes))), limit=None)

    def score(self, events: Iterable[str], *, task: str | None = None) -> float:
        """An episode's score by the task spec.

        Args:
            events: Their names, in the order in which they happened.
            task: The spec's name. It is needed only where the dataset has several tasks with a scoring.
        """
        from robomme_data.auditing.checks.scoring import scoring_of

        return scoring_of(self, task).score(events)

    def guessing(self) -> pd.DataFrame:
        """A row per task: what a policy earns that moves perfectly and has to guess the answer."""
        from robomme_data.auditing.checks.scoring import guessing_table

        return guessing_table(self)

    def plot_timeline(
        self, *histories: Sampler, clock: Clock = "declared", episode: int | None = None
    ) -> "Figure":
        """Each window, as it stands when recall starts, laid over an episode's cues and their use.

        Args:
            histories: The samplers to draw. The default is five usual ones.
            clock: Recorded steps a second: "declared", "sim", "video" or a number.
            episode: Its `episode_index`. The default is the first that has a cue and a recall.
        """
        from robomme_data.auditing.figures import timeline_figure

        return timeline_figure(tasks_of(self), histories, [clock], episode)

    def plot_film_strip(
        self, *histories: Sampler, clock: Clock = "declared", episode: int | None = None
    ) -> "Figure":
        """What each window shows of the main camera when recall starts.

        Args:
            histories: The samplers to draw. The default is five usual ones.
            clock: Recorded steps a second: "declared", "sim", "video" or a number.
            episode: Its `episode_index`. The default is the first that has a cue and a recall.
        """
        from robomme_data.auditing.figures import film_strip_figure

        return film_strip_figure(tasks_of(self), histories, clock, episode)

    def plot_cue_by_layout(self) -> "Figure":
        """How often each value of the answer with `slots` meets each layout."""
        from robomme_data.auditing.figures import cue_by_layout_figure

        return cue_by_layout_figure(max(tasks_of(self), key=lambda task: bool(task.layouts)))


def load_analysis(
    source: str | PathLike[str],
    *,
    frames: str | PathLike[str] | None = None,
    revision: str | None = None,
    task_spec: str | PathLike[str] | None = None,
) -> Analysis:
    """Open a dataset's answers, and the statistics on them.

    Args:
        source: The dataset's folder, name or Hub id.
        frames: The policy folder, for methods that need pixels. The default is the sibling, which for a
            Hub id is fetched only then.
        revision: A commit, tag or branch of the analysis repository.
        task_spec: A TOML file that fills `answers` and `recalls` in place of the stored spec.
    """
    spec = None if task_spec is None else load_spec(as_path("task_spec", task_spec))
    folder = locate(source, ANALYSIS, revision=revision)
    # A policy loader that is given the analysis repository's id goes to its siblings.
    return Analysis(folder, frames or (folder.repository.id if folder.repository else None), spec)


def _share(name: str, value: object, minimum: float = 0) -> float:
    """`value` as a plain float between 0 and 1."""
    with suppress(UsageError):
        if minimum <= (number := float(exact(name, value))) < 1:
            return number
    raise UsageError(f"{name} must lie between {minimum:g} and 1, not {value!r}")
