"""Whether the task needs memory. These checks inform, and never fail."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import pandas as pd

from robomme_data.answers.analysis import Analysis
from robomme_data.answers.reach import episode_landmarks
from robomme_data.answers.recordings import at_most
from robomme_data.answers.views import USUAL_HISTORIES, on_clocks
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.clocks import Clock, resolve_clock
from robomme_data.core.wording import counted, number_ranges
from robomme_data.errors import DatasetNotFoundError
from robomme_data.history.sampler import Sampler
from robomme_data.history.samplers import FrameSamp, Recent
from robomme_data.history.token_drop import TokenDrop

_WINDOW_SECONDS = 60
_TOKEN_DROP_EPISODES = 3  # it decodes an eighth of an episode's frames


def audited_histories(analysis: Analysis) -> list[Sampler]:
    try:
        return [*USUAL_HISTORIES, TokenDrop()] if analysis.policy_folder else []
    except DatasetNotFoundError:
        return list(USUAL_HISTORIES)


def audited_clocks(analysis: Analysis, clock: Clock) -> list[Clock]:
    return list(dict.fromkeys([*analysis.info.rates, clock]))


def check_timeline(report: DatasetReport, analysis: Analysis) -> None:
    table = report.tables["timeline"] = analysis.timeline(_WINDOW_SECONDS)
    rates, lines = analysis.info.rates, []
    for span, name in (("length", "episodes"), ("gap", "cue to recall")):
        if f"{span}_frames" in table and table[f"{span}_frames"].notna().any():
            clocks = {rate: clock for clock, rate in rates.items()}
            seconds = (
                f"{_range(table[f'{span}_seconds_{clocks[rate]}'])} s at {_hertz(rate)}" for rate in clocks
            )
            lines.append(f"{name}: {_range(table[f'{span}_frames'])} frames; {', '.join(seconds)}")
    if len(lines) > 1:
        reaching = table["reaching_clock"].min()
        lines.append(f"a window of {_WINDOW_SECONDS} s first reaches a cue at {reaching:.1f} Hz")
    report.add("timeline", Outcome.INFO, *lines)


def check_coverage(report: DatasetReport, analysis: Analysis, clock: Clock) -> None:
    episodes, histories = list(episode_landmarks(analysis)), audited_histories(analysis)
    rows, findings = [], {}
    for history in histories:
        chosen = at_most(episodes, _TOKEN_DROP_EPISODES) if isinstance(history, TokenDrop) else episodes
        by_clock, tried = {}, "" if chosen == episodes else f" ({len(chosen)} episodes tried)"
        for _, rate, label in on_clocks([history], audited_clocks(analysis, clock), analysis.info.rates):
            table = analysis.coverage(history, clock=rate, episodes=chosen)
            by_clock[rate] = _finding(table) + tried
            rows.append({"window": label, **_summary(table)})
        findings[history] = by_clock
    report.tables["coverage"] = pd.DataFrame(rows)

    lines = [line for history, by_clock in findings.items() for line in _grouped(history, by_clock)]
    lines.append(_smallest(analysis, resolve_clock(clock, analysis.info.rates)))
    if TokenDrop() not in histories:
        lines.append("TokenDrop is left out, as no Arrow or LeRobot folder gives it pixels")
    if lacking := set(range(len(analysis.episodes))) - set(episodes):
        lines.append(f"no cue or no recall is annotated in episode {number_ranges(lacking)}")
    report.add("coverage", Outcome.INFO, *lines)


def check_guessing(report: DatasetReport, analysis: Analysis) -> None:
    table = report.tables["guessing"] = analysis.guessing()
    lines = (
        f"{f'{row.task_name}: ' if len(table) > 1 else ''}perfect motion without memory succeeds "
        f"{row.success_rate:.1%} of the time and scores {row.mean_score:.1f}"
        for row in table.itertuples()
    )
    report.add("guessing", Outcome.INFO, *lines)


def _summary(table: pd.DataFrame) -> dict[str, object]:
    return {
        "episodes": len(table),
        "fewest_cue_frames": int(table["cue_frames_at_recall"].min()),
        "most_cue_frames": int(table["cue_frames_at_recall"].max()),
        "recall_share": table["recall_share"].mean(),
        "frame_0_only": bool(table["frame_0_only"].all()),
    }


def _finding(table: pd.DataFrame) -> str:
    held, share = table["cue_frames_at_recall"], table["recall_share"].mean()
    if not share:
        return "misses the cue"
    frames = counted(int(held.max()), "cue frame") if held.nunique() == 1 else f"{_range(held)} cue frames"
    steps = "all" if share == 1 else f"{min(max(share, 0.01), 0.99):.0%} of"
    if table["frame_0_only"].all():
        return f"holds frame 0 alone, at {steps} recall steps"
    return f"holds {frames} at first, and the cue at {steps} recall steps"


def _grouped(history: Sampler, findings: dict[Fraction, str]) -> Iterator[str]:
    """One line for the clocks on which a window fares alike."""
    name = repr(history).replace(", camera=None", "")
    for finding in dict.fromkeys(findings.values()):
        rates = [rate for rate in findings if findings[rate] == finding]
        yield f"{name}{f' at {_hertz(*rates)}' if isinstance(history, Recent) else ''} {finding}"


def _smallest(analysis: Analysis, clock: Fraction) -> str:
    window = analysis.smallest_cover(Recent(seconds=1), clock=clock)
    budget = analysis.smallest_cover(FrameSamp(), clock=clock)
    assert window  # at the episode's length, it holds every step
    steps = window.slots(clock)
    size = f"{counted(steps, 'step')} ({float(steps / clock):.1f} s at {_hertz(clock)})"
    return f"smallest that always hold the cue: Recent over {size}, {budget!r}"


def _hertz(*rates: Fraction) -> str:
    return f"{', '.join(f'{float(rate):.3g}' for rate in rates)} Hz"


def _range(values: pd.Series) -> str:
    ends: Sequence[str] = [
        f"{end:,.0f}" if values.max() >= 10 or end % 1 == 0 else f"{end:.1f}"
        for end in (values.min(), values.max())
    ]
    return "-".join(dict.fromkeys(ends))
