"""What `baseline` refuses before it needs torch or a dataset."""

import pytest

from robomme_data import FrameSamp, UsageError, baseline
from tests.running import run_command


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lstm"}, "unknown --memory 'lstm'; choose from: framesamp"),
        ({"width": 20}, "--width must be a multiple of 8, not 20"),
        ({"learning_rate": 0}, "--learning-rate must be greater than 0"),
        ({"focus": 1.5}, "--focus must be between 0 and 1"),
        ({"history_noise": float("nan")}, "--history-noise must be a number of at least 0"),
        ({"seed": 2**32}, "--seed must be at most"),
        ({"memory": "none", "integration": "expert"}, "has no history"),
        ({"memory": "tokendrop", "history": FrameSamp(4)}, "such as TokenDrop"),
        ({"memory": "tokendrop", "history": "FrameSamp(4)"}, "such as TokenDrop"),
        ({"memory": "tokendrop", "history_grid": 2}, "leave out --history-grid"),
        ({"memory": "none", "history_grid": 2}, "leave out --history-grid"),
        ({"subgoal": str}, "for simple-subgoal or grounded-subgoal"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        baseline("dataset", "run", features="tiles", **options)
    assert not (tmp_path / "run").exists()


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("robomme_data.training.baselines.record.find_spec", lambda name: None)
    result = run_command("baseline", "dataset", "--features", "tiles", "--out", "run", expect=2)
    assert ".[torch]" in result.stderr
