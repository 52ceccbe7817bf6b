"""`Finding`: the result of comparing one camera, or the state, with training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from robomme_data.evaluation.serving.likeness.examples import TrainingExamples, Values

Verdict = Literal["pass", "undecided", "differs", "fail"]
VERDICTS_BEST_FIRST: tuple[Verdict, ...] = ("pass", "undecided", "differs", "fail")


class FaultFinder(Protocol):
    """The knowledge of which faults one camera, or the state, can have."""

    examples: TrainingExamples

    def find_fault(self, value: Values) -> str | None:
        """Return the name of the fault that a value surely has, or None."""

    def simulate_faults(self, value: Values) -> Mapping[str, Values]:
        """Return what the value would be with each fault, by the fault's name."""


@dataclass(frozen=True)
class Finding:
    """What was measured for one camera, or for the state.

    Attributes:
        verdict: "fail" if a fault explains the value. "differs" if the value is unlike training and no fault
            explains that. Otherwise "undecided" if some fault is `undetectable`, and "pass" if none is.
        distance: The value's distance from training.
        usual_distance: The usual distance among the training examples.
        fault: The fault that was found, if any.
        undetectable: The faults that the check would not have found in this value.
    """

    verdict: Verdict
    distance: float
    usual_distance: float
    fault: str | None = None
    undetectable: tuple[str, ...] = ()

    def as_record(self) -> dict[str, Any]:
        """Return the finding as the log has it."""
        return {
            "verdict": self.verdict,
            "distance": round(self.distance, 4),
            "usual_distance": round(self.usual_distance, 4),
            "fault": self.fault,
            "undetectable": list(self.undetectable),
        }


def examine(finder: FaultFinder, value: Values) -> Finding:
    """Compare a thumbnail or a state with training."""
    distance = finder.examples.measure(value)
    usual_distance = finder.examples.usual_distance
    if fault := finder.find_fault(value):
        return Finding("fail", distance, usual_distance, fault)
    if finder.examples.is_unlike(distance):
        return Finding("differs", distance, usual_distance)

    # Finding no fault means little if the scene is grey or symmetric. So each fault is tried on this value.
    faulty_values = finder.simulate_faults(value)
    undetectable = tuple(name for name, faulty in faulty_values.items() if not finder.find_fault(faulty))
    verdict: Verdict = "undecided" if undetectable else "pass"
    return Finding(verdict, distance, usual_distance, undetectable=undetectable)
