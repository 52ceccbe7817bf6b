"""`baseline` as a user runs it: learning, resuming, the checkpoint, and wrong arguments."""

import json
import shutil

import numpy as np
import pytest

from robomme_data import (
    DataError,
    FrameSamp,
    Recent,
    Recurrent,
    TokenDrop,
    UsageError,
    Windows,
    baseline,
    embed,
    load_windows,
)
from tests.compatibility import stored
from tests.compatibility.conftest import unpack
from tests.fixtures.recording import PAINT
from tests.running import NAME, digests, run_command
from tests.training.choice import USE

torch = pytest.importorskip("torch")
pytest.importorskip("safetensors")
pytestmark = pytest.mark.lerobot

ENCODER = "tests.training.choice:tiles"
BITS = "tests.compatibility.stored:bits"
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
    """One step later the state reveals the answer. Training on that step alone keeps these tests short."""
    monkeypatch.setattr("robomme_data.training.baselines.baseline._FOCUS_STEPS", 1)
    monkeypatch.setattr("robomme_data.training.baselines.training._SAMPLES_FOR_STATISTICS", 24)
    monkeypatch.setattr("robomme_data.training.baselines.model._EULER_STEPS", 2)


def grounded(sample):
    """Only the point tells the colour."""
    rows = [64 * (1 + index) for index, color in enumerate(PAINT) if color in sample["label.subtask"]]
    return f"place the block at <{sum(rows)}, 100>"


@pytest.mark.usefixtures("_at_the_choice")
@pytest.mark.parametrize(
    ("memory", "integration"),
    [
        ("framesamp", "context"),
        ("framesamp", "modulator"),
        ("framesamp", "expert"),
        ("tokendrop", "expert"),
        ("ttt", "modulator"),
        ("rmt", "context"),
    ],
)
def test_each_memory_and_each_integration_learns_what_only_the_cue_tells(choice, memory, integration):
    """An integration gets only tokens from a memory. test_wiring.py follows those through all 12 pairs."""
    options = TINY | SLOWER.get(memory, {})
    if memory != "tokendrop":
        options["history_grid"] = 1
    result = baseline(
        choice, "run", memory=memory, integration=integration, history=HISTORIES[memory], **options
    )
    assert result.evaluation.errors["error"]["memory needed"] < SOLVED
    assert result.evaluation.steps["error_without_cue"].mean() > GUESSED


@pytest.mark.usefixtures("_at_the_choice")
@pytest.mark.parametrize(("memory", "subgoal"), [("simple-subgoal", None), ("grounded-subgoal", grounded)])
def test_each_oracle_learns_it_from_the_subgoal(choice, memory, subgoal):
    result = baseline(choice, "run", memory=memory, subgoal=subgoal, **TINY)
    assert result.is_oracle
    assert result.evaluation.errors["error"]["memory needed"] < SOLVED


@pytest.mark.usefixtures("_at_the_choice")
@pytest.mark.parametrize(("memory", "history"), [("none", None), ("recent", Recent(frames=4))])
def test_the_controls_cannot_learn_it(choice, memory, history):
    result = baseline(choice, "run", memory=memory, history=history, **TINY)
    assert result.evaluation.errors["error"]["memory needed"] > GUESSED
    assert result.evaluation.verdict == "never held the cue"


# An epoch has 3 batches of 128. So these runs resume in mid-epoch, and at the end of an epoch.
@pytest.mark.parametrize("saved_step", [3, 4])
def test_a_resumed_run_equals_an_unbroken_one(choice, tmp_path, monkeypatch, saved_step):
    monkeypatch.setattr("robomme_data.training.baselines.training._STEPS_BETWEEN_SAVES", saved_step)
    options = TINY | {"steps": 8, "batch_size": 128, "history": FrameSamp(2), "history_noise": 1}
    totals = []

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        baseline(choice, "broken", training=interrupt, **options)
    refusal = run_command("serve", "broken", "--encoder", ENCODER, expect=1).stderr
    assert f"has trained {saved_step} of 8 steps" in refusal
    for folder in ("broken", "broken", "whole"):
        baseline(choice, folder, training=lambda done, total: totals.append(total), **options)
    assert totals == [8 - saved_step] * (9 - saved_step) + [8] * 9
    assert digests(tmp_path / "broken") == digests(tmp_path / "whole")
    assert set(digests(tmp_path / "whole")) == {"baseline.json", "model.safetensors", "evaluation.json"}


def test_training_draws_normalised_batches_of_the_training_episodes_by_the_focus(choice, monkeypatch):
    calls = []
    make_batches = Windows.batches

    def watch(windows, batch_size, **options):
        calls.append((windows, options["weights"]))
        return make_batches(windows, batch_size, **options)

    monkeypatch.setattr(Windows, "batches", watch)
    held_out = baseline(choice, "run", **TINY | {"steps": 2, "focus": 0.5}).held_out.episodes
    assert len(held_out) == 6
    assert {tuple(windows.episodes) for windows, _ in calls} == {
        tuple(sorted(set(range(24)) - set(held_out)))
    }

    windows, weights = calls[0]
    assert windows.statistics()["observation.state"]["std"] == pytest.approx([1] * 14, abs=1e-3)
    is_recall = np.array([windows.locate(index)[1] in USE for index in range(len(windows))])
    assert weights[is_recall].sum() == pytest.approx(0.5 + 0.5 * is_recall.mean())


def test_a_subgoal_function_gets_recorded_states_in_training(choice):
    states = set()

    def note_state(sample):
        states.add(round(float(sample["observation.state"][0]), 4))
        return ""

    baseline(choice, "run", memory="simple-subgoal", subgoal=note_state, **BRIEF)
    assert states == {-1, 0, 1}


@pytest.mark.parametrize("memory", ["framesamp", "tokendrop", "ttt", "rmt"])
def test_the_default_memory_has_512_tokens(choice, memory):
    from robomme_data.training.baselines.model import BaselineModel
    from robomme_data.training.baselines.record import BaselineRecord

    result = baseline(choice, "run", memory=memory, **BRIEF | {"batch_size": 1})
    sample = result.held_out[0]
    full_history = torch.zeros(1, len(sample["history.steps"]), dtype=int)
    features = torch.from_numpy(sample["history.features.cam_head"])[None]
    model = BaselineModel(BaselineRecord.read(result.folder))
    tokens = model.memory(features, full_history, full_history if memory == "tokendrop" else None)
    assert tokens.values.shape[1] == 512


@pytest.mark.parametrize("has_weights", [True, False])
def test_an_unfinished_run_of_format_1_goes_on_in_its_own_units(tmp_path, monkeypatch, has_weights):
    from safetensors.numpy import load_file

    from robomme_data.training.baselines.model import BaselineModel

    release = unpack(2, tmp_path)
    run = release.folder / "run"
    record = json.loads((run / "baseline.json").read_text())
    record["settings"]["steps"] += 1
    (run / "baseline.json").write_text(json.dumps(record))
    options = stored.BASELINE | {"steps": record["settings"]["steps"]}
    old_mean = load_file(run / "model.safetensors")["action.mean"]
    if not has_weights:
        (run / "model.safetensors").unlink()

    batches, compute_loss = [], BaselineModel.compute_loss

    def note_batch(model, batch, generator):
        batches.append(batch)
        return compute_loss(model, batch, generator)

    monkeypatch.setattr(BaselineModel, "compute_loss", note_batch)
    for _ in range(2):
        result = baseline(release.out / NAME, run, **options)
    assert len(batches) == (1 if has_weights else options["steps"])

    tensors = load_file(run / "model.safetensors")
    assert np.array_equal(tensors["action.mean"], old_mean.ravel()) == has_weights
    horizon = len(result.held_out[0]["action"])
    samples = list(load_windows(release.out / NAME, cameras=[], action_horizon=horizon))
    for key, name in (("observation.state", "state"), ("action", "action")):
        mean, std = tensors[f"{name}.mean"], tensors[f"{name}.std"]
        for value in batches[-1][key].numpy():
            recorded = (value.reshape(-1, len(mean)) * std + mean).reshape(value.shape)
            assert any(np.allclose(recorded, sample[key], atol=1e-4) for sample in samples)


BRIEF = TINY | {"steps": 2, "validation": 0.05}


@pytest.fixture(scope="module")
def brief_run(choice, tmp_path_factory):
    return baseline(choice, tmp_path_factory.mktemp("brief") / "run", **BRIEF).folder


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 1},
        {"focus": 0},
        {"learning_rate": 0.1},
        {"batch_size": 5},
        {"relative_actions": True},
        {"grid": 2},
        {"history_grid": 2},
        {"history_noise": 1},
        {"subtask_weight": 1},
    ],
    ids=str,
)
def test_another_option_gives_other_weights_and_never_replaces_a_run(choice, brief_run, tmp_path, option):
    before = digests(brief_run)
    with pytest.raises(DataError, match="holds a run with"):
        baseline(choice, brief_run, **BRIEF | option)
    assert digests(brief_run) == before
    baseline(choice, "other", **BRIEF | option)
    assert digests(tmp_path / "other")["model.safetensors"] != before["model.safetensors"]


def test_a_run_never_goes_on_with_the_features_of_another_encoder(choice, brief_run, tmp_path):
    source = shutil.copytree(choice.parent, tmp_path / "out") / choice.name
    baseline(source, brief_run, **BRIEF)  # A copy of the same features is accepted.

    def tiles(frames):  # it has the name of the first encoder
        return frames[:, :8, :8, ::-1].reshape(-1, 64, 3).astype(np.float32)

    embed(source, tiles, name="tiles", cameras=["cam_head"], overwrite=True)
    with pytest.raises(DataError, match="holds a run with the features of another encoder"):
        baseline(source, brief_run, **BRIEF)


@pytest.fixture
def unmask(robomme, tmp_path):
    """With both cameras cached by an encoder that a checkpoint can rebuild."""
    source = shutil.copytree(robomme.out, tmp_path / "out") / "VideoUnmask"
    embed(source, "resize", image_size=8)
    return source


def flags(memory):
    return "--features", "resize", "--out", "run", "--memory", memory, "--steps", 2, "--width", 16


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
        ({"memory": "grounded-subgoal"}, "no grounded subgoals"),
        ({"camera": "cam_left_wrist"}, "choose from: cam_head"),
        ({"width": 8_000_000}, "--width 8,000,000 .* too large"),
        ({"batch_size": 10**12}, "--batch-size .* too large"),
        ({"device": "abacus"}, "cannot use the device"),
    ],
)
def test_an_option_that_does_not_fit_is_refused_before_anything_is_written(
    choice, tmp_path, options, message
):
    with pytest.raises(UsageError, match=message):
        baseline(choice, "run", **TINY | options)
    assert not (tmp_path / "run").exists()
