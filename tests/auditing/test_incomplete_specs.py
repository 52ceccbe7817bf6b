"""A spec that cannot tell the answer, or the cue either, gives no reply that it cannot support."""

import pytest

from robomme_data import Recent, audit

pytestmark = pytest.mark.slow

UNKNOWN = 'name = "mine"\nremember = "A colour."\nunknown = "Which colour was shown."\n'
FIXED_STEPS = "[[recalls]]\ncue = { steps = [0, 5] }\nuse = { steps = [10, 1000] }"


def conclude(out, tmp_path, spec, history):
    (tmp_path / "spec.toml").write_text(spec)
    report = audit(out, task_spec=tmp_path / "spec.toml", history=history)
    (conclusions,) = report.conclusions
    assert report.ok
    assert (conclusions.needs_memory.result, conclusions.has_shortcut.result) == ("undecided", "undecided")
    return conclusions.sees_cue


def test_fixed_steps_give_coverage_with_its_doubts(recall, tmp_path):
    sees_cue = conclude(recall.out, tmp_path, UNKNOWN + FIXED_STEPS, Recent(frames=200))
    assert sees_cue.result == "yes"
    assert "the spec has gaps" in sees_cue.reason
    assert "the frames did not confirm" in sees_cue.reason
    assert conclude(recall.out, tmp_path, UNKNOWN + FIXED_STEPS, Recent(frames=4)).result == "no"


def test_without_recalls_coverage_is_undecided(recall, tmp_path):
    sees_cue = conclude(recall.out, tmp_path, UNKNOWN, Recent(frames=200))
    assert (sees_cue.result, sees_cue.reason) == (
        "undecided",
        "the recordings do not say when the cue is shown",
    )
