"""Open a dataset's answers, with each of the audit's measurements as a method.

A training job opens an `Analysis` only for its labels. So the methods that need scipy or matplotlib import
them when they are called.
"""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pandas as pd

from robomme_data.answers.reader import AnalysisReader
from robomme_data.auditing.checks.coverage.smallest import find_smallest_cover
from robomme_data.auditing.checks.coverage.tables import build_coverage_table
from robomme_data.auditing.checks.cue_colors import build_cue_pixel_table
from robomme_data.auditing.checks.timeline import build_timeline_table
from robomme_data.auditing.task import concat_by_task, keep_tasks_with_answers, list_tasks, make_skip_error
from robomme_data.core.arguments import Count, Unchecked, WholeNumber, check_arguments, checked_by
from robomme_data.core.clocks import Clock, as_fraction
from robomme_data.core.errors import UsageError, as_path, as_plain_scalar, make_choice_error
from robomme_data.core.exports import exported
from robomme_data.core.tasks.spec import load_spec
from robomme_data.history.sampler import Sampler
from robomme_data.loading.selection import choose_episodes
from robomme_data.storage.finding import locate
from robomme_data.storage.kinds import ANALYSIS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A smaller significance level would need too many shuffles.
_MIN_ALPHA = 1e-4


def _as_probability(name: str, value: object, minimum: float = 0) -> float:
    with suppress(UsageError):
        number = float(as_fraction(name, value))
        if minimum <= number < 1:
            return number
    raise UsageError(f"{name} must lie between {minimum:g} and 1, not {value!r}")


def _as_names(name: str, value: Any) -> list[str]:
    items = as_plain_scalar(value)
    if isinstance(items, Iterable) and not isinstance(items, str):
        names = list(items)
        if all(isinstance(item, str) for item in names):
            return names
    raise UsageError(f"{name} must be a list of names, not {value!r}")


_Alpha = Annotated[float, checked_by(_as_probability, minimum=_MIN_ALPHA)]
_Probability = Annotated[float, checked_by(_as_probability)]
_Names = Annotated[Iterable[str], checked_by(_as_names)]


@exported
class Analysis(AnalysisReader):
    """The answers and annotations of one dataset. A policy must see none of them at evaluation.

    Call `load_analysis` to open one from a path.

    Args:
        folder: The analysis folder, already opened.
        frames: The policy folder of the same episodes. The default is the one beside the analysis folder.
        task_spec: Replaces the stored spec of the task with its name, or of the only task.
    """

    def timeline(self) -> pd.DataFrame:
        """Return each episode's length, and its longest gap from a cue to the recall steps.

        Returns:
            A row for each episode. `length_frames` counts the recorded frames, and `gap_frames` the steps of
            the gap. Both also come in seconds on each clock.
        """
        return build_timeline_table(self)

    @check_arguments
    def visibility(self, *, seed: WholeNumber = 0) -> pd.DataFrame:
        """Return where each answer can be read from the frames of held-out scenes.

        Args:
            seed: The random seed of the shuffles, and of the choice of episodes in a large dataset.

        Returns:
            A row for each `task_name`, `answer`, `camera` and stretch of time.

            - `start`, `stop`: the stretch's steps in a typical episode. They are medians.
            - `verdict`: "visible", "hidden" or "undecided". A stretch is hidden only if a planted clue would
              have been found in it. `reason` says why it is undecided.
            - `accuracy`, `chance`: how often the whole answer is read correctly in held-out scenes, and how
              often the most common answer is right.
            - `part`, `part_accuracy`, `part_chance`: the same for the part of the answer that is read best.
            - `role`: what the spec says of the stretch: "cue", "near cue", "other", "decision" or "acting".
              It is "first action" for a decision whose frame follows an action that shows the answer, and
              empty without recalls.
            - `n`: the number of scenes.
        """
        from robomme_data.auditing.checks.visibility.table import build_visibility_table

        tasks = keep_tasks_with_answers(list_tasks(self))
        return pd.concat([build_visibility_table(task, seed) for task in tasks], ignore_index=True)

    @check_arguments
    def coverage(
        self,
        history: Unchecked[Sampler],
        *,
        clock: Unchecked[Clock] = "declared",
        action_horizon: Count = 1,
        episodes: Unchecked[int | Iterable[int] | None] = None,
        by: Literal["episode", "recall"] = "episode",
        history_cameras: Unchecked[Iterable[str] | None] = None,
    ) -> pd.DataFrame:
        """Return how much of the cue a window contains while the policy needs it.

        Args:
            history: The sampler that picks the window.
            clock: Recorded steps per second: "declared", "sim", "video" or a number.
            action_horizon: A step also counts if its chunk of this many actions includes a recall step.
            episodes: The `episode_index` values to measure. The default is all.
            by: "episode" gives a row for each episode, and "recall" one for each row of `recalls`.
            history_cameras: The cameras of the history. One of them must see the cue. The default is all.

        Returns:
            A table with these columns. An episode's row describes its worst recall.

            - `held`: whether the window at the first recall step contains enough to answer: a frame of every
              cue that the step needs, such as each event of a count. For an episode, this must be true at
              each of its decisions.
            - `held_at_evaluation`: the same if the evaluator shows the cue for fewer steps than was recorded.
            - `maybe_held`: the same if any patch counts as its frame. It differs only for `TokenDrop`.
            - `cue_frames_at_recall`: the distinct cue frames in the window at the first recall step.
            - `recall_share`: the share of the recall steps at which the window contains the cue. For an
              episode, a step counts only if the window contains every cue that it needs.
            - `frame_0_only`: whether frame 0 is the only cue frame that the window ever contains.
            - `frame_0_at_recall`, `frame_0_share` (by recall): whether frame 0 is the only cue frame at the
              first recall step, and the share of the recall steps at which it is.
            - `cue_frames_by_subtask` (by episode): the cue frames in the window as each subtask starts.
        """
        return build_coverage_table(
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
        """Return the smallest sampler like `history` that contains every cue, or None if no size does.

        It uses the evaluator's shorter cue, if the spec has one. For `TokenDrop`, only whole frames count.

        Args:
            history: Gives the kind of sampler and its spacing.
            clock: Recorded steps per second: "declared", "sim", "video" or a number.
            throughout: True asks for the cue at every recall step, and False only at the first.
        """
        return find_smallest_cover(list_tasks(self), history, clock, throughout=throughout)

    @check_arguments
    def balance(
        self, alpha: _Alpha = 0.001, *, accuracy: _Probability = 0.5, seed: WholeNumber = 0
    ) -> pd.DataFrame:
        """Test whether the answers are drawn evenly, and independently of the scene layout.

        Args:
            alpha: The significance level of each test.
            accuracy: `power` is measured against a bias that makes a blind guess right this often.
            seed: The random seed of the shuffles.

        Returns:
            A row for each test, with `task_name` if several tasks have answers.

            - `n`, `statistic`, `dof`, `critical`, `p_value`: the number of scenes, and the chi-square test.
            - `p_permutation`: the p-value from at least 9,999 random tables. It stays right with few scenes.
            - `power`: the chance of detecting a bias that makes a guess right with `power_accuracy`. That is
              `accuracy`, or halfway from chance to 1 if `accuracy` is no better than chance.
            - `best_guess`, `cramers_v`, `bits`: three measures of the bias. Each has a column `..._by_chance`
              with its mean over the random tables, which is well above zero with few scenes.
        """
        from robomme_data.auditing.checks.balance.check import build_balance_table

        tasks = keep_tasks_with_answers(list_tasks(self))
        return concat_by_task({task.name: build_balance_table(task, alpha, accuracy, seed) for task in tasks})

    @check_arguments
    def shortcuts(self, alpha: _Alpha = 0.01, *, seed: WholeNumber = 0) -> pd.DataFrame:
        """Test whether anything other than the cue predicts an answer, such as the episode's length.

        Args:
            alpha: The significance level of all of a task's tests together.
            seed: The random seed of the shuffles, and of the choice of episodes in a large dataset.

        Returns:
            A row for each candidate shortcut (`clue`) and answer (`target`), with `task_name` if several
            tasks have answers.

            - `outcome`: "detected", "not detected", "undecided", "skipped" or "intended". `finding` adds why.
            - `p_value`, `p_corrected`: from shuffled answers, and after Holm's correction for the task.
            - `accuracy`, `majority_accuracy`: how often a nearest-mean classifier gets the whole answer right
              in held-out scenes, and how often the most common answer is right.
            - `part`, `part_accuracy`, `part_majority_accuracy`: the same for the part of the answer that is
              predicted best if `p_value` is at most `alpha`, and otherwise for the whole answer.
        """
        from robomme_data.auditing.checks.shortcuts.check import build_shortcut_table, find_shortcuts

        tables = {}
        for task in keep_tasks_with_answers(list_tasks(self)):
            tables[task.name] = build_shortcut_table(find_shortcuts(task, alpha, seed))
        return concat_by_task(tables)

    def cue_pixels(self, episodes: int | Iterable[int] | None = None) -> pd.DataFrame:
        """Compare the order of the cue's coloured tiles in the frames with the label.

        Args:
            episodes: The `episode_index` values to read. The default is all.

        Returns:
            A row for each episode and camera. `shutter_frame` is the first step without the tiles, and `seen`
            and `label` are the two orders. `verdict` is "agrees", "exchanged" (they agree only with red and
            blue swapped), "differs" or "undecided".
        """
        # If no task has such an answer, the one whose spec expects it gives the most helpful error.
        task = max(list_tasks(self), key=lambda task: (bool(task.order), bool(task.spec.order)))
        return build_cue_pixel_table(task, set(choose_episodes(episodes, len(self.episodes))))

    @check_arguments
    def score(self, events: _Names, *, task: str | None = None) -> float:
        """Return an episode's score by the `[scoring]` section of the task spec.

        Args:
            events: The names of the episode's events, in the order in which they happened.
            task: The task's name. It is needed only if several of the dataset's tasks have a scoring.
        """
        scorings = {name: spec.scoring for name, spec in self.specs.items() if spec.scoring}
        if not scorings:
            raise make_skip_error(self, "no task spec with a [scoring] says how an episode is scored")
        if task is None and len(scorings) == 1:
            (task,) = scorings
        if task is None or task not in scorings:
            raise make_choice_error("task", task, scorings)
        return scorings[task].score(events)

    def guessing(self) -> pd.DataFrame:
        """Return what a policy earns on each task if it moves perfectly and guesses the answer.

        Returns:
            A row for each task whose spec says so, with `success_rate`, `mean_score` and `score_std`.
        """
        from robomme_data.auditing.checks.guessing import build_guessing_table

        table = build_guessing_table(self.specs)
        if table.empty:
            cause = "no task spec with a [scoring.guesser] or a chance says what guessing earns"
            raise make_skip_error(self, cause)
        return table

    def plot_visibility(self, *, seed: int = 0) -> "Figure":
        """Draw `visibility` as a map of camera against time, with the spec's cue and decision above it.

        Args:
            seed: The random seed of `visibility`.
        """
        from robomme_data.auditing.checks.visibility.figure import draw_visibility

        return draw_visibility(self.visibility(seed=seed))

    def plot_timeline(
        self, *histories: Sampler, clock: Clock = "declared", episode: int | None = None
    ) -> "Figure":
        """Draw each sampler's window over an episode's cues, at the recall with the longest gap.

        Args:
            histories: The samplers to draw. The default is three of 32 frames each.
            clock: Recorded steps per second: "declared", "sim", "video" or a number.
            episode: Its `episode_index`. The default is the first episode that has a recall.
        """
        from robomme_data.auditing.figures import draw_timeline

        return draw_timeline(list_tasks(self), histories, clock, episode)

    def plot_film_strip(
        self, *histories: Sampler, clock: Clock = "declared", episode: int | None = None
    ) -> "Figure":
        """Draw the frames that each sampler's window contains, at the recall with the longest gap.

        Args:
            histories: The samplers to draw. The default is three of 32 frames each.
            clock: Recorded steps per second: "declared", "sim", "video" or a number.
            episode: Its `episode_index`. The default is the first episode that has a recall.
        """
        from robomme_data.auditing.figures import draw_film_strip

        return draw_film_strip(list_tasks(self), histories, clock, episode)

    def plot_cue_by_layout(self) -> "Figure":
        """Draw how often each value of the answer occurs with each scene layout."""
        from robomme_data.auditing.figures import draw_answer_by_layout

        tasks = list_tasks(self)
        return draw_answer_by_layout(next((task for task in tasks if task.scene_layouts), tasks[0]))


def load_analysis(
    source: str | PathLike[str],
    *,
    frames: str | PathLike[str] | None = None,
    revision: str | None = None,
    task_spec: str | PathLike[str] | None = None,
) -> Analysis:
    """Open a dataset's answers and annotations.

    Args:
        source: The dataset's folder, name or Hub id.
        frames: The policy folder, for the methods that need pixels. The default is the one beside the
            analysis folder. From the Hub, it is downloaded only when such a method is called.
        revision: A commit, tag or branch of the analysis repository.
        task_spec: A TOML file that fills `answers` and `recalls` in place of the stored spec.

    Returns:
        An `Analysis`, which has the tables, and the audit's measurements as methods.
    """
    spec = None if task_spec is None else load_spec(as_path("task_spec", task_spec))
    folder = locate(source, ANALYSIS, revision=revision)
    if not frames and folder.repository:
        # Looking for a policy folder under the analysis repository's id finds the sibling repository.
        frames = folder.repository.id
    return Analysis(folder, frames, spec)
