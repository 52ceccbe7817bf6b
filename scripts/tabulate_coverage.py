"""Print a Markdown table of how often samplers of one size contain what each task needs.

    python -m scripts.tabulate_coverage out/*_analysis --frames 8

A cell counts the decisions at which the window has every cue, as long as the evaluator shows it. For
TokenDrop it is a range, from whole frames alone to any patch. Copies of an episode count once.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from robomme_data import Events, FrameSamp, Recent, Sampler, TokenDrop, load_analysis
from robomme_data.auditing.checks.coverage.measure import DecisionCoverage, measure_coverage
from robomme_data.auditing.task import AuditedTask, list_tasks
from robomme_data.core.clocks import resolve_clock

_SPARSE_STRIDE = 8


def list_samplers(frames: int) -> dict[str, Sampler]:
    """Return samplers that each have the pixels of this many frames, by their column heading."""
    return {
        "Recent": Recent(frames=frames),
        f"Recent, stride {_SPARSE_STRIDE}": Recent(frames=frames, stride=_SPARSE_STRIDE),
        "FrameSamp": FrameSamp(frames),
        "Events": Events(frames),
        "TokenDrop": TokenDrop(frames * TokenDrop.slots_per_frame),
    }


def measure_decisions(tasks: Iterable[AuditedTask], history: Sampler) -> list[DecisionCoverage]:
    """Return the coverage of each decision of the distinct episodes."""
    measured = []
    for task in tasks:
        rate = resolve_clock("declared", task.analysis.info.rates)
        measured += measure_coverage(task, history, rate, task.drop_copies(task.first_decisions))
    return measured


def format_held(measured: Sequence[DecisionCoverage]) -> str:
    """Return the number of held decisions, or a range such as "1-3" if some depend on patches."""
    held = sum(bool(coverage.is_held_at_evaluation.all()) for coverage in measured)
    uncertain = sum(bool(coverage.is_maybe_held.all() and not coverage.is_held[0]) for coverage in measured)
    return f"{held}-{held + uncertain}" if uncertain else str(held)


def format_table(folders: Iterable[Path], frames: int) -> str:
    """Return a row for each task that has recalls, and their sum. A task may be in several folders."""
    tasks_by_name = defaultdict(list)
    for folder in folders:
        for task in list_tasks(load_analysis(folder)):
            if task.decisions:
                tasks_by_name[task.name].append(task)
    samplers = list_samplers(frames)
    headings = ["Task", "Recordings", "Decisions", *samplers]
    rows = [headings, ["---"] * len(headings)]
    for name, tasks in sorted(tasks_by_name.items()):
        rows.append(_make_row(name, tasks, samplers.values()))
    all_tasks = [task for tasks in tasks_by_name.values() for task in tasks]
    rows.append(_make_row("**All**", all_tasks, samplers.values()))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _make_row(name: str, tasks: Sequence[AuditedTask], samplers: Iterable[Sampler]) -> list[str]:
    episodes_by_task = [task.drop_copies(task.first_decisions) for task in tasks]
    recording_count = sum(map(len, episodes_by_task))
    by_sampler = [measure_decisions(tasks, history) for history in samplers]
    decision_count = len(by_sampler[0])  # Every sampler is measured on the same decisions.
    return [name, str(recording_count), str(decision_count), *map(format_held, by_sampler)]


def main() -> None:
    """Print the table for the folders on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="Analysis folders, beside their Arrow folders.")
    parser.add_argument("--frames", type=int, default=8, help="The number of frames in each window.")
    arguments = parser.parse_args()
    print(format_table(arguments.folders, arguments.frames))


if __name__ == "__main__":
    main()
