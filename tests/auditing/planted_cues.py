"""Tasks that exist only in memory, with a cue planted in their frames. Each scene has another background.

They go through the audit's own map and checks. `scripts/simulate_visibility.py` runs many of them.
An episode has the segments wait, watch, tidy up and act, whose lengths differ from scene to scene.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image

from robomme_data.auditing.checks.visibility.check import check_visibility
from robomme_data.auditing.report import DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.core.tasks.rules import AnswerRule
from robomme_data.core.tasks.spec import TaskSpec

KINDS = ("class", "sequence", "count", "point")
LONG, FLASH, WANDERING_FLASH, NO_CUE = "whole segment", "1 frame", "3 frames at any time", "no cue"
HEIGHT, WIDTH = 24, 32
PAINT = np.array([(215, 40, 40), (40, 170, 70), (40, 80, 215), (240, 210, 60)])
TEXTS = ("wait", "watch", "tidy up", "act")
PACES = (0.7, 1.3)


@dataclass(frozen=True)
class PlantedTask:
    """Only a cue that lasts its whole segment is in the spec. The robot's arm shows the answer as it acts."""

    seed: int
    kind: str = "class"
    timing: str = LONG
    cameras: tuple = ("head", "wrist")
    scenes: int = 50
    lengths: tuple = (3, 6, 8, 5)  # of the segments, at the usual pace
    pairing: str = "observation_first"
    shown_again: range = range(0)  # counted from the first recall step
    still_steps: int = 0  # for which the robot waits after the first recall step
    blind_actions: int = 0  # with which the robot starts, and which are the same for every answer
    lingers: bool = False  # the cue stays for the first half of the tidying
    spec_cue: slice = None  # the segments that the spec calls the cue, if not the true one
    narrowed: bool = False  # a sign always shows two of the four classes, of which one is right
    has_video: bool = False  # the execution starts at the first recall step
    intended: tuple = ()

    @cached_property
    def rng(self):
        return np.random.default_rng(self.seed)

    @cached_property
    def plan(self):
        """What the task draws once, and what each scene draws."""
        rng, count = self.rng, self.scenes
        lengths = np.rint(np.array(self.lengths) * rng.uniform(*PACES, (count, 4))).astype(int).clip(min=1)
        return SimpleNamespace(
            camera=self.cameras[rng.integers(len(self.cameras))],
            corner=(rng.integers(HEIGHT - 8), rng.integers(WIDTH - 12)),
            borders=np.hstack([np.zeros((count, 1), int), lengths.cumsum(axis=1)]),
            shares=rng.random(count) if self.timing == WANDERING_FLASH else np.full(count, rng.random()),
            answers=[self._draw_answer() for _ in range(count)],
        )

    def _draw_answer(self):
        if self.kind == "sequence":
            return self.rng.permutation(3).tolist()
        if self.kind == "point":  # in a frame that is ten times as large
            return (10 * self.rng.integers([HEIGHT - 3, WIDTH - 3])).tolist()
        return int(self.rng.integers(4))

    def find_cue(self, scene):
        _, start, stop, recall_start, _ = self.plan.borders[scene].tolist()
        if self.timing == LONG:
            return range(start, (stop + recall_start) // 2 if self.lingers else stop)
        duration = {FLASH: 1, WANDERING_FLASH: 3, NO_CUE: 0}[self.timing]
        first = start + int(self.plan.shares[scene] * (stop - start - duration + 1))
        return range(first, first + duration)

    def count_actions(self, scene, steps):
        """How many moving actions the robot has made when each frame is taken."""
        first_moved = self.plan.borders[scene, 3] + self.still_steps + (self.pairing == "observation_first")
        return (np.asarray(steps) - first_moved + 1).clip(min=0)

    def frames(self, scene, camera, steps):
        rng = np.random.default_rng([self.seed, scene, self.cameras.index(camera)])
        light = Image.fromarray(rng.integers(50, 200, (3, 4, 3), np.uint8))
        background = np.array(light.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
        for row, column in rng.integers([HEIGHT - 4, WIDTH - 4], size=(5, 2)):
            background[row : row + 4, column : column + 4] = rng.integers(50, 200, 3)
        phase, decoy = rng.uniform(0, 7), rng.integers(1, 4)
        noise = rng.integers(7, size=(8, HEIGHT, WIDTH, 3), dtype=np.uint8)
        frames = background + noise[np.asarray(steps) % len(noise)]
        answer, cue, recall_start = (
            self.plan.answers[scene],
            self.find_cue(scene),
            self.plan.borders[scene, 3],
        )
        for frame, step, actions in zip(frames, steps, self.count_actions(scene, steps), strict=True):
            column = 14 + 12 * np.sin(phase + min(step, recall_start - 1) / 20)
            if actions > self.blind_actions:
                column = 8 * (np.ravel(answer)[0] % 4)
            frame[HEIGHT - 6 :, int(column) : int(column) + 4] = 20
            if self.narrowed:
                for option in (answer, (answer + decoy) % 4):
                    frame[:2, 4 * option : 4 * option + 2] = PAINT[option]
            if camera == self.plan.camera and (step in cue or int(step - recall_start) in self.shown_again):
                self._draw_cue(frame, answer)
        return frames

    def _draw_cue(self, frame, answer):
        row, column = self.plan.corner
        if self.kind == "point":
            row, column = np.array(answer) // 10
            frame[row : row + 3, column : column + 3] = (250, 20, 250)
        elif self.kind == "count":
            for dot in range(answer + 1):
                frame[row : row + 2, column + 3 * dot : column + 3 * dot + 2] = 250
        else:
            for position, color in enumerate(np.ravel(answer)):
                frame[row : row + 3, column + 4 * position : column + 4 * position + 3] = PAINT[color]

    def tables(self, scene):
        actions = self.count_actions(scene, range(self.plan.borders[scene, -1]))
        goal = np.ravel(self.plan.answers[scene])[0] % 4
        return SimpleNamespace(state=(actions * (1.0 + goal * (actions > self.blind_actions)))[:, None])

    @cached_property
    def analysis(self):
        borders, numbers = self.plan.borders, np.arange(self.scenes)
        rule = AnswerRule(name="secret", kind=self.kind, field="secret", intended=self.intended)
        cue = self.spec_cue or slice(1, 2)
        recalls = {"cue_start": cue.start, "cue_stop": cue.stop, "use_start": 3, "use_stop": 4}
        recalls = pd.DataFrame({name: borders[:, border] for name, border in recalls.items()})
        recalls = recalls.assign(episode_index=numbers, answer="secret")
        segments = {
            "start": borders[:, :-1].ravel(),
            "stop": borders[:, 1:].ravel(),
            "text": TEXTS * self.scenes,
        }
        episodes = {"task_name": "planted", "seed": numbers, "source_episode": None, "length": borders[:, -1]}
        infos = [
            SimpleNamespace(length=row[4], execution_start=row[3] * self.has_video, content=None)
            for row in borders.tolist()
        ]
        return SimpleNamespace(
            folder=SimpleNamespace(path=Path("planted"), stem=Path("planted/none"), repository=None),
            info=SimpleNamespace(
                episodes=infos, pairing=self.pairing, features=SimpleNamespace(camera_names=self.cameras)
            ),
            specs={"planted": TaskSpec(name="planted", answers=[rule])},
            episodes=pd.DataFrame(episodes),
            segments=pd.DataFrame(segments).assign(episode_index=numbers.repeat(4)),
            answers=pd.DataFrame({"episode_index": numbers, "name": "secret", "value": self.plan.answers}),
            recalls=recalls if self.timing == LONG else recalls[:0],
        )

    @cached_property
    def report(self):
        analysis = self.analysis
        store = SimpleNamespace(
            info=analysis.info, folder=analysis.folder, frames=self.frames, tables=self.tables
        )
        report = DatasetReport(analysis.info, [], analysis)
        with patch("robomme_data.auditing.checks.visibility.table.open_policy_store", return_value=store):
            check_visibility(report, AuditedTask(analysis, "planted"))
        return report

    @property
    def table(self):
        return self.report.tables["visibility"]

    @property
    def outcomes(self):
        return {verdict.kind: verdict.outcome.value for verdict in self.report.verdicts}

    @property
    def is_at_cue(self):
        """For each cell, whether it has the cue's camera, and overlaps the typical time of the cue."""
        cues = [self.find_cue(scene) for scene in range(self.scenes)]
        start, stop = np.median([(cue.start, cue.stop) for cue in cues], axis=0)
        if self.timing == WANDERING_FLASH:
            start, stop = np.median(self.plan.borders[:, 1:3], axis=0).astype(int)
        slack = int(self.timing == FLASH)  # Rounding moves a single frame across the border of a stretch.
        overlaps = (self.table["start"] < int(stop) + slack) & (self.table["stop"] > int(start) - slack)
        return overlaps & (self.table["camera"] == self.plan.camera) & (self.timing != NO_CUE)

    @property
    def is_cue_found(self):
        return bool((self.table["verdict"][self.is_at_cue] == "visible").any())

    @property
    def has_false_alarm(self):
        """Whether a check fails, or a cell is visible that has neither the cue nor the acting arm."""
        first_moved = int(np.median(self.plan.borders[:, 3])) + (self.pairing == "observation_first")
        is_empty = ~self.is_at_cue & (self.table["stop"] <= first_moved)
        return bool((self.table["verdict"][is_empty] == "visible").any()) or "FAIL" in self.outcomes.values()
