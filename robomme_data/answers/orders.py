"""The answers of an order-recall task, in the form that the statistical checks take."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from robomme_data.answers.reader import AnalysisReader, not_applicable
from robomme_data.tasks.spec import Answer

Order = tuple[str, ...]

MIN_SCENES = 10  # with fewer, not even a perfect shortcut stands out from chance


@dataclass(frozen=True)
class EpisodeAnswer:
    episode: int
    order: Order
    slot_order: tuple[int, ...] | None
    scene: int  # the first episode that plays the same scene, as a task's control configs do

    @property
    def slots(self) -> dict[str, int]:
        """Where each item starts."""
        return dict(zip(self.order, self.slot_order or (), strict=False))


@dataclass(frozen=True)
class Answers:
    spec: Answer
    episodes: list[EpisodeAnswer]
    left_out: list[int]  # episodes of the task whose label is missing, or is no order of its items

    @property
    def scenes(self) -> list[EpisodeAnswer]:
        """One episode of each scene: a repeat is no new evidence."""
        return [answer for answer in self.episodes if answer.scene == answer.episode]


def read_answers(analysis: AnalysisReader) -> Answers:
    declared = {name: spec.answer for name, spec in analysis.specs.items() if spec.answer}
    if not declared:
        raise not_applicable(analysis, "no task spec with an [answer] says which scene field holds it")
    spec, *others = set(declared.values())
    if others:
        raise not_applicable(analysis, "its tasks have different kinds of answer; convert them apart")
    rows = analysis.episodes[analysis.episodes["task_name"].isin(list(declared))]
    column = f"scene.{spec.order}" if f"scene.{spec.order}" in rows else spec.order

    by_seed: dict[object, dict[int, tuple[Order, tuple[int, ...] | None]]] = defaultdict(dict)
    left_out = []
    for episode, row in rows.to_dict("index").items():
        if order := as_order(row.get(column), spec.items):
            seed = ("number", row["source_episode"]) if pd.isna(row["seed"]) else row["seed"]
            by_seed[seed][episode] = order, tuple(row.get("slot_order") or ()) or None
        else:
            left_out.append(episode)
    if not by_seed:
        raise not_applicable(analysis, f"no episode has a {spec.order} that orders {', '.join(spec.items)}")

    answers = []
    for labels in by_seed.values():
        is_one_scene = len(set(labels.values())) == 1  # else the seed does not fix the scene
        for episode, (order, slot_order) in labels.items():
            answers.append(
                EpisodeAnswer(episode, order, slot_order, min(labels) if is_one_scene else episode)
            )
    return Answers(spec, sorted(answers, key=lambda answer: answer.episode), left_out)


def as_order(label: object, items: Order) -> Order | None:
    if isinstance(label, str):  # one odd label turns the whole column into JSON texts
        with suppress(ValueError):
            label = json.loads(label)
    if isinstance(label, list) and sorted(map(repr, label)) == sorted(map(repr, items)):
        return tuple(label)
    return None


def spelled(order: Order) -> str:
    return " ".join(order)


def too_few_scenes(count: int) -> str:
    return f"n={count} is too few; at least {MIN_SCENES} scenes are needed"
