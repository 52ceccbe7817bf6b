"""The answers of an order-recall task, for the checks that know its items and their slots."""

from dataclasses import dataclass

from robomme_data.answers.filling import SLOT_ORDER
from robomme_data.answers.reader import AnalysisReader, not_applicable
from robomme_data.answers.task import Task, tasks_of
from robomme_data.tasks.spec import Answer

Order = tuple[str, ...]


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
class Orders:
    spec: Answer
    episodes: list[EpisodeAnswer]

    @property
    def scenes(self) -> list[EpisodeAnswer]:
        """One episode of each scene: a repeat is no new evidence."""
        return [answer for answer in self.episodes if answer.scene == answer.episode]


def order_task(analysis: AnalysisReader) -> Task:
    return max(tasks_of(analysis), key=lambda task: (bool(task.orders), bool(task.spec.answer)))


def read_orders(task: Task) -> Orders:
    if not (spec := task.spec.answer):
        raise not_applicable(task.analysis, "no task spec with an [answer] names the items of an order")
    task.require_answers()
    orders, slots = task.values.get(spec.order, {}), task.values.get(SLOT_ORDER, {})
    return Orders(
        spec, [EpisodeAnswer(at, order, slots.get(at), task.scenes[at]) for at, order in orders.items()]
    )


def spelled(order: Order) -> str:
    return " ".join(order)
