"""`baseline` as a user runs it: learning, resuming, the checkpoint, and wrong arguments."""

import json
import shutil
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, Recent, Recurrent, TokenDrop, UsageError, baseline, embed
from tests.fixtures.recording import PAINT
from tests.running import digests, run_command

needs_torch = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("safetensors")), reason="needs the extra `torch`"
)

ENCODER = "tests.training.baselines.conftest:tiles"
TINY = {"features": "tiles", "action_horizon": 1, "grid": 1, "width": 16, "depth": 1, "batch_size": 16}
TINY |= {
    "learning_rate": 0.01,
    "focus": 1,
    "validation": 0.25,
    "evaluation_steps": 1,
    "steps": 70,
    "subtask_weight": 0,
    "history_noise": 0,
}
HISTORIES = {
    "framesamp": FrameSamp(2),
    "tokendrop": TokenDrop(8),
    "ttt": Recurrent(6, 3),
    "rmt": Recurrent(6, 3),
}
# Each target is -1, 0 or 1, so no guess errs by less than about 0.6 on average.
SOLVED, GUESSED = 0.2, 0.4
# The recurrent updates start near zero, and RMT is unstable at a high rate.
SLOWER = {"ttt": {"steps": 200}, "rmt": {"steps": 200, "learning_rate": 0.003}}


@pytest.fixture
def _at_the_choice(monkeypatch):
    """One step later the state tells the answer. Training on that step alone keeps these tests short."""
    monkeypatch.setattr("robomme_data.training.baselines.baseline._DECISION_STEPS", 1)
    monkeypatch.setattr("robomme_data.training.baselines.training._MEASURED_SAMPLES", 24)
    monkeypatch.setattr("robomme_data.training.baselines.model._EULER_STEPS", 2)


def grounded(sample):
    """Only the point tells the colour."""
    rows = [64 * (1 + index) for index, color in enumerate(PAINT) if color in sample["label.subtask"]]
    return f"place the block at <{sum(rows)}, 100>"


@needs_torch
@pytest.mark.usefixtures("_at_the_choice")
@pytest.mark.parametrize(
    ("memory", "integration"), list(product(HISTORIES, ["context", "modulator", "expert"]))
)
def test_each_design_learns_what_only_the_cue_tells(choice, memory, integration):
    options = TINY | SLOWER.get(memory, {})
    result = baseline(
        choice, "run", memory=memory, integration=integration, history=HISTORIES[memory], **options
    )
    assert result.evaluation.errors["error"]["memory needed"] < SOLVED
    assert result.evaluation.steps["error_without_cue"].mean() > GUESSED


@needs_torch
@pytest.mark.usefixtures("_at_the_choice")
@pytest.mark.parametrize(("memory", "subgoal"), [("simple-subgoal", None), ("grounded-subgoal", grounded)])
def test_each_oracle_learns_it_from_the_subgoal(choice, memory, subgoal):
    result = baseline(choice, "run", memory=memory, subgoal=subgoal, **TINY)
    assert result.is_oracle
    assert result.evaluation.errors["error"]["memory needed"] < SOLVED


@needs_torch
@pytest.mark.usefixtures("_at_the_choice")
@pytest.mark.parametrize(("memory", "history"), [("none", None), ("recent", Recent(frames=4))])
def test_the_controls_cannot_learn_it(choice, memory, history):
    result = baseline(choice, "run", memory=memory, history=history, **TINY)
    assert result.evaluation.errors["error"]["memory needed"] > GUESSED
    assert result.evaluation.verdict == "never held the cue"


@needs_torch
def test_a_resumed_run_equals_an_unbroken_one(choice, tmp_path, monkeypatch):
    monkeypatch.setattr("robomme_data.training.baselines.training._STEPS_BETWEEN_SAVES", 3)
    options, totals = TINY | {"steps": 8}, []

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        baseline(choice, "broken", training=interrupt, **options)
    assert "has trained 3 of 8 steps" in run_command("serve", "broken", "--encoder", ENCODER, expect=1).stderr
    for folder in ("broken", "broken", "whole"):
        baseline(choice, folder, training=lambda done, total: totals.append(total), **options)
    assert totals == [5] * 6 + [8] * 9
    assert digests(tmp_path / "broken") == digests(tmp_path / "whole")
    assert set(digests(tmp_path / "whole")) == {"baseline.json", "model.safetensors", "evaluation.json"}


@needs_torch
def test_held_out_episodes_are_not_trained_on(choice, monkeypatch):
    from robomme_data.loading.samples import SampleReader

    episodes, read, at_the_end = set(), SampleReader.read, []

    def watched(reader, places):
        episodes.update(episode for episode, _ in places if reader.assemblies[0].history)
        return read(reader, places)

    monkeypatch.setattr(SampleReader, "read", watched)
    options = TINY | {"steps": 5, "focus": 0.5}
    result = baseline(choice, "run", training=lambda *_: at_the_end.append(set(episodes)), **options)
    assert len(result.held_out.episodes) == 6
    assert at_the_end[-1] == set(range(24)) - set(result.held_out.episodes)


@needs_torch
@pytest.mark.parametrize(
    "option",
    [
        {"seed": 1},
        {"focus": 0},
        {"learning_rate": 0.1},
        {"batch_size": 5},
        {"relative_actions": True},
        {"grid": 2},
        {"history_noise": 1},
        {"subtask_weight": 1},
    ],
    ids=str,
)
def test_another_option_gives_other_weights_and_never_replaces_a_run(choice, tmp_path, option):
    options = TINY | {"steps": 2, "validation": 0.05}
    baseline(choice, "run", **options)
    before = digests(tmp_path / "run")
    with pytest.raises(DataError, match="holds a run with"):
        baseline(choice, "run", **options | option)
    assert digests(tmp_path / "run") == before
    baseline(choice, "other", **options | option)
    assert digests(tmp_path / "other")["model.safetensors"] != before["model.safetensors"]


@needs_torch
def test_a_run_never_goes_on_with_the_features_of_another_encoder(choice, tmp_path):
    source, options = shutil.copytree(choice.parent, tmp_path / "out") / choice.name, TINY | {"steps": 2}
    baseline(source, "run", **options)

    def tiles(frames):  # it has the name of the first encoder
        return frames[:, :8, :8, ::-1].reshape(-1, 64, 3).astype(np.float32)

    embed(source, tiles, name="tiles", cameras=["cam_head"], overwrite=True)
    with pytest.raises(DataError, match="holds a run with the features of another encoder"):
        baseline(source, "run", **options)


@pytest.fixture
def unmask(robomme, tmp_path):
    """With both cameras cached by an encoder that a checkpoint can rebuild."""
    source = shutil.copytree(robomme.out, tmp_path / "out") / "VideoUnmask"
    embed(source, "resize", image_size=8)
    return source


def flags(memory):
    return "--features", "resize", "--out", "run", "--memory", memory, "--steps", 2, "--width", 16


@needs_torch
@pytest.mark.parametrize("memory", ["rmt", "none", "grounded-subgoal"])
def test_the_command_writes_a_run_that_serve_takes(unmask, memory, monkeypatch):
    report = json.loads(run_command("baseline", unmask, *flags(memory), "--json").stdout)
    assert (report["oracle"], len(report["held_out"])) == (memory == "grounded-subgoal", 1)
    trained = baseline(unmask, "run", features="resize", memory=memory, steps=2, width=16)
    windows, served = trained.held_out, []
    sample = windows.at(windows.episodes[0], 9)
    observations = [windows.observation(windows.episodes[0], step) for step in range(10)]
    shutil.rmtree(unmask.parent)

    monkeypatch.setattr("robomme_data.evaluation.serving.serve.serve", lambda *both, **_: served.extend(both))
    if report["oracle"]:
        assert "--oracle" in run_command("serve", "run", expect=2).stderr
    run_command("serve", "run", *["--oracle"] * report["oracle"])
    policy, buffer = served
    for step, observation in enumerate(observations):
        buffer.push(observation, is_video_demo=step < 4)
    labels = {"label.grounded_subgoal": sample["label.grounded_subgoal"]} if report["oracle"] else {}
    assert np.array_equal(policy(buffer.sample() | labels), trained.policy(sample))
    del sample["task"]
    with pytest.raises(UsageError, match="reads the instruction"):
        policy(sample)


@needs_torch
def test_other_files_are_left_alone_and_damage_is_named(unmask, tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "notes.txt").write_text("mine")
    assert "did not write it" in run_command("baseline", unmask, *flags("none"), expect=1).stderr
    (run / "notes.txt").unlink()
    assert "robomme-data serve run" in run_command("baseline", unmask, *flags("none")).stdout
    for name in ("model.safetensors", "baseline.json"):
        (run / name).write_bytes((run / name).read_bytes()[:100])
        assert name in run_command("serve", "run", expect=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lstm"}, "--memory should be 'framesamp'"),
        ({"width": 20}, "--width should be a multiple of 8, not 20"),
        ({"memory": "none", "integration": "expert"}, "has no history"),
        ({"memory": "tokendrop", "history": FrameSamp(4)}, "such as TokenDrop"),
        ({"subgoal": grounded}, "for simple-subgoal or grounded-subgoal"),
        pytest.param({"memory": "grounded-subgoal"}, "no grounded subgoals", marks=needs_torch),
        pytest.param({"camera": "cam_left_wrist"}, "choose from: cam_head", marks=needs_torch),
        pytest.param({"width": 8_000_000}, "--width 8,000,000 .* too large", marks=needs_torch),
        pytest.param({"batch_size": 10**12}, "--batch-size .* too large", marks=needs_torch),
        pytest.param({"device": "abacus"}, "cannot use the device", marks=needs_torch),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(choice, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        baseline(choice, "run", **TINY | options)
    assert not (tmp_path / "run").exists()


def test_without_torch_the_extra_is_named(choice, monkeypatch):
    monkeypatch.setattr("robomme_data.training.baselines.record.find_spec", lambda name: None)
    assert ".[torch]" in run_command("baseline", choice, *flags("none"), expect=2).stderr
