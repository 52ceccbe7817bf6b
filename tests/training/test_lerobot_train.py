"""LeRobot's real training loop on windows. Each test looks at the batches that the policy was called with."""

# ruff: noqa: E402

import json
import logging
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import h5py
import numpy as np
import pytest

from robomme_data import FrameSamp, HistoryBuffer, Recent, Sampler, UsageError, load_windows
from robomme_data.cli.lerobot_train import main
from robomme_data.pipeline.demo.collection import DemoSettings, draw_collection
from robomme_data.training.lerobot.checkpoint import load_lerobot_policy
from tests.fixtures.collections import edit_json
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.mikasa import mikasa_arrays, write_mikasa
from tests.fixtures.recording import read_code
from tests.running import NAME, convert, digests

pytest.importorskip("lerobot.datasets.storage", reason="needs lerobot 0.7")
pytest.importorskip("diffusers")
pytestmark = pytest.mark.lerobot

import torch
from lerobot.configs.default import DatasetConfig, TrackioConfig
from lerobot.datasets import LeRobotDataset, make_train_eval_datasets
from lerobot.policies import PreTrainedPolicy, make_policy_config
from lerobot.transforms import ImageTransformConfig, ImageTransformsConfig

from robomme_data.training.lerobot.training import HistoryConfig, train_on_windows

FRONT, WRIST, STATE = "observation.images.front", "observation.images.wrist", "observation.state"
VIDEO_STEPS = 4
IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
ON_THE_CPU = {"device": "cpu", "push_to_hub": False}
DIFFUSION = {
    "type": "diffusion",
    "pretrained_backbone_weights": None,
    "use_separate_rgb_encoder_per_camera": False,
    "down_dims": [16, 32],
    "n_obs_steps": 6,
    "horizon": 8,
    "n_action_steps": 3,
    "drop_n_last_frames": 0,
    "num_inference_steps": 2,
}
VQBET = {
    "type": "vqbet",
    "pretrained_backbone_weights": None,
    "crop_shape": None,
    "n_obs_steps": 6,
    "action_chunk_size": 4,
    "gpt_n_layer": 1,
    "gpt_input_dim": 16,
    "gpt_hidden_dim": 16,
    "gpt_output_dim": 16,
}
PI05 = {"type": "pi05", "chunk_size": 4, "n_action_steps": 4}
PI05_MEMORY = PI05 | {"use_visual_memory": True, "memory_frames": 3, "memory_stride": 3}


def train(start, *flags):
    """The batches, joined."""
    batches, root = [], logging.getLogger()

    def record(module, arguments):
        if isinstance(module, PreTrainedPolicy):
            batches.append({key: each for key, each in arguments[0].items() if torch.is_tensor(each)})

    with (
        torch.nn.modules.module.register_module_forward_pre_hook(record),
        patch.object(sys, "argv", ["robomme-lerobot-train", *flags]),
        patch.object(root, "handlers", []),  # LeRobot sets these two for the whole process
        patch.object(root, "level", root.level),
    ):
        start()
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def configured(source, policy, dataset=(), **settings):
    """Without the command, since LeRobot takes seconds to build its parser."""
    options = policy | ON_THE_CPU
    return HistoryConfig(
        dataset=DatasetConfig(str(source), **dict(dataset)),
        policy=make_policy_config(options.pop("type"), **options),
        trackio=TrackioConfig(enable=False),
        **settings,
    )


def items(*arguments, **settings):
    """All that LeRobot's training and validation datasets hold, for a policy too large to build here."""
    config = configured(*arguments, **settings)
    with config.resources:
        config.validate()
        return [dataset and dataset[:] for dataset in make_train_eval_datasets(config)]


@pytest.fixture(scope="module")
def source(robomme):
    return robomme.out / "VideoUnmask"


def pixels(frames):
    """Back from ImageNet's normalisation to (..., H, W, 3) uint8."""
    return ((frames.movedim(-3, -1) * IMAGENET[1] + IMAGENET[0]) * 255).round().to(torch.uint8).numpy()


def drawn_steps(frames):
    return [read_code(frame)[2] if frame.any() else -1 for frame in np.asarray(frames)]


def spread(step, slots):
    if step < slots:
        return [-1] * (slots - 1 - step) + list(range(step + 1))
    return [slot * step // (slots - 1) for slot in range(slots)]


@pytest.fixture(scope="module")
def run(robomme, source, tmp_path_factory):
    """One epoch of Diffusion Policy over the two short episodes: 10 and 11 samples."""
    folder, before = tmp_path_factory.mktemp("run") / "run", digests(robomme.out)
    policy = {name: json.dumps(value).strip('"') for name, value in (DIFFUSION | ON_THE_CPU).items()}
    batch = train(
        main,
        *("--dataset.repo_id=VideoUnmask", f"--dataset.root={source}", "--dataset.episodes=[0,2]"),
        *(f"--policy.{name}={value}" for name, value in policy.items()),
        *("--history=FrameSamp(6)", '--windows={"cameras": ["front", "wrist"], "threads": 1}'),
        *("--steps=3", "--batch_size=7", "--save_freq=2", f"--output_dir={folder}"),
        *("--num_workers=1", "--dataloader_multiprocessing_context=fork", "--trackio.enable=false"),
    )
    assert digests(robomme.out) == before
    codes = [read_code(frames[-1]) for frames in pixels(batch[FRONT])]
    yield SimpleNamespace(
        batch=batch,
        places=[(number, step) for number, _, step in codes],
        checkpoint=folder / "checkpoints/000002/pretrained_model",
    )
    shutil.rmtree(folder)


def test_an_epoch_has_each_step_of_execution_once_and_none_of_the_demonstration(run):
    expected = [(0, step) for step in range(VIDEO_STEPS, 14)] + [
        (10, step) for step in range(VIDEO_STEPS, 15)
    ]
    assert sorted(run.places) == expected


@pytest.mark.parametrize("camera", [FRONT, WRIST])
def test_the_policy_gets_the_steps_of_the_sampler_with_black_padding_and_now_last(run, camera):
    expected = [spread(step, 6) for _, step in run.places]
    assert [drawn_steps(frames) for frames in pixels(run.batch[camera])] == expected
    assert run.batch[f"{camera}_is_pad"].tolist() == (np.array(expected) < 0).tolist()


def test_states_and_actions_belong_to_their_steps_and_padded_states_are_zero_once_normalised(run, robomme):
    recordings = {each.number: each for each in robomme.episodes}
    states = {n: np.hstack([recordings[n].values(7, 1), recordings[n].values(2, 2)[:, :1]]) for n in (0, 10)}
    actions = {n: recordings[n].values(8, 4) for n in (0, 10)}

    def normalised(values, number):
        executed = np.concatenate([each[VIDEO_STEPS:] for each in values.values()])
        return 2 * (values[number] - executed.min(0)) / np.ptp(executed, axis=0) - 1

    for row, (number, step) in enumerate(run.places):
        steps = np.array(spread(step, 6))
        expected = np.where(steps[:, None] < 0, 0, normalised(states, number)[steps])
        np.testing.assert_allclose(run.batch[STATE][row], expected, atol=1e-4)
        wanted = step + np.arange(-5, 3)
        held = wanted.clip(VIDEO_STEPS, len(actions[number]) - 1)
        np.testing.assert_allclose(run.batch["action"][row], normalised(actions, number)[held], atol=1e-4)
        assert run.batch["action_is_pad"][row].tolist() == (held != wanted).tolist()


def test_a_resumed_run_goes_on_with_the_same_batch(run, tmp_path):
    resume = f"--config_path={run.checkpoint / 'train_config.json'}", "--resume=true", "--num_workers=0"
    batch = train(main, *resume, f"--output_dir={tmp_path}", "--save_checkpoint=false")
    for key in (FRONT, STATE, "action"):
        assert torch.equal(batch[key], run.batch[key][14:])


def test_a_run_is_not_resumed_with_another_history(run, source):
    config = configured(source, DIFFUSION, history="Recent(frames=6)", resume=True)
    with pytest.raises(UsageError, match="another history"):
        train(config.validate, f"--config_path={run.checkpoint}")


def test_a_run_that_stored_a_removed_option_is_resumed(run, source):
    windows = {"cameras": ["front", "wrist"], "scaled_decode": False}
    config = configured(source, DIFFUSION, history="FrameSamp(6)", windows=windows, resume=True)
    with config.resources, patch.object(sys, "argv", ["train", f"--config_path={run.checkpoint}"]):
        config.validate()
    assert config.windows == {"cameras": ["front", "wrist"]}


def test_the_checkpoint_serves_the_inputs_that_it_was_trained_on(run, source):
    windows = load_windows(source, FrameSamp(6))
    assert HistoryBuffer.from_json((run.checkpoint / "history_buffer.json").read_text()).history == FrameSamp(
        6
    )
    saved = json.loads((run.checkpoint / "train_config.json").read_text())
    assert saved["dataset"]["root"] == str(source)

    policy, buffer = load_lerobot_policy(run.checkpoint)
    model = policy._model.diffusion
    for step in range(9):
        buffer.push(windows.observation(0, step), step < VIDEO_STEPS)
        if step in (VIDEO_STEPS, 8):
            with patch.object(model, "generate_actions", wraps=model.generate_actions) as generate:
                actions = policy(buffer.sample())
            assert actions.shape == (3, 8)
            assert np.isfinite(actions).all()
            served, row = generate.call_args.args[0], run.places.index((0, step))
            assert torch.equal(served[STATE][0], run.batch[STATE][row])
            for position, camera in enumerate([FRONT, WRIST]):
                assert torch.equal(served["observation.images"][0, :, position], run.batch[camera][row])


@pytest.mark.filterwarnings("ignore:.*pretrained Residual VQ")
def test_a_policy_that_reads_only_its_queues_is_served_the_window(source, tmp_path):
    settings = {"steps": 1, "batch_size": 2, "num_workers": 0, "output_dir": tmp_path / "run"}
    settings |= {"history": "FrameSamp(6)", "windows": {"cameras": ["front"]}}
    config = configured(source, VQBET, {"episodes": [0]}, **settings)
    train(lambda: train_on_windows(config))
    policy, buffer = load_lerobot_policy(tmp_path / "run/checkpoints/last/pretrained_model")
    windows, batches = load_windows(source, FrameSamp(6), cameras=["front"]), []
    policy._model.vqbet.register_forward_pre_hook(lambda _, arguments: batches.append(arguments[0]))
    for step in range(12):
        buffer.push(windows.observation(0, step), step < VIDEO_STEPS)
        if step in (VIDEO_STEPS, 11):
            assert policy(buffer.sample()).shape == (4, 8)
            front = (batches[-1]["observation.images"][0, :, 0].movedim(1, -1) * 255).round().byte()
            assert drawn_steps(front) == spread(step, 6)
            is_zero = ~batches[-1][STATE][0].abs().gt(1e-5).any(1)
            assert is_zero.tolist() == [slot < 0 for slot in spread(step, 6)]


@pytest.mark.filterwarnings("ignore:.*synthetic")
def test_it_trains_on_the_demo(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        settings = DemoSettings(episodes=1, speed=14, cameras=("cam_head",))
        draw_collection(tmp_path / "source/demo_clean", settings, executor=executor)
    convert(tmp_path / "source/demo_clean", tmp_path / "out", to="arrow", name="demo")
    settings = {"steps": 2, "batch_size": 3, "num_workers": 0, "save_checkpoint": False}
    options = {"image_size": 48, "clock": "sim"}
    config = configured(
        "out/demo", DIFFUSION, history="Recent(seconds=6, fps=1)", windows=options, **settings
    )
    batch = train(lambda: train_on_windows(config))
    windows = load_windows("out/demo", Recent(seconds=6, fps=1), **options)
    known = {sample["history.images.cam_head"].tobytes() for sample in windows}
    frames = pixels(batch["observation.images.cam_head"])
    assert len(frames) == 6
    assert all(each.tobytes() in known for each in frames)


def test_pi05_gets_its_own_steps_by_default_and_one_state(source):
    rows, _ = items(source, PI05_MEMORY, {"episodes": [1]})
    steps = [drawn_steps(row[FRONT].movedim(1, -1)) for row in rows]
    assert steps == [[max(-1, now - age) for age in (6, 3, 0)] for now in range(VIDEO_STEPS, 40)]
    assert {row[STATE].shape for row in rows} == {(8,)}


@pytest.mark.parametrize(
    ("policy", "offsets"),
    [
        ({"type": "act", "chunk_size": 2, "n_action_steps": 2}, {"action": [0, 1]}),
        (
            {"type": "smolvla", "chunk_size": 1, "n_action_steps": 1},
            {"action": [0], STATE: [0], FRONT: [0], WRIST: [0]},
        ),
        (
            DIFFUSION | {"n_obs_steps": 2},
            {"action": range(-1, 7), STATE: [-1, 0], FRONT: [-1, 0], WRIST: [-1, 0]},
        ),
    ],
    ids=["act", "smolvla", "diffusion"],
)
def test_away_from_the_start_an_item_is_what_lerobot_itself_reads(robomme, policy, offsets):
    root = robomme.out / "VideoUnmask_lerobot"
    rows, _ = items(root, policy, {"episodes": [0]})
    fps = json.loads((root / "meta/info.json").read_text())["fps"]
    seconds = {key: [offset / fps for offset in each] for key, each in offsets.items()}
    theirs = LeRobotDataset("x", root, delta_timestamps=seconds, return_uint8=True)[8]
    ours = rows[8]
    assert ours.pop("task") == theirs["task"]
    assert set(ours) == {STATE, FRONT, WRIST, "action", *(f"{key}_is_pad" for key in offsets)}
    for key, value in ours.items():
        torch.testing.assert_close(value, theirs[key], rtol=0, atol=12 if key in (FRONT, WRIST) else 0)


def test_the_loop_reads_cached_frames_unless_it_is_told_not_to(source, tmp_path, monkeypatch):
    def train_one_step(name, **settings):
        settings |= {"steps": 1, "batch_size": 4, "num_workers": 0, "save_checkpoint": False}
        config = configured(source, DIFFUSION, history="FrameSamp(6)", output_dir=tmp_path / name, **settings)
        return train(lambda: train_on_windows(config))

    root = Path(os.environ["ROBOMME_DATA_CACHE"])
    decoded = train_one_step("decoded", cache=False)
    assert not root.exists()
    torch.testing.assert_close(train_one_step("cached"), decoded, rtol=0, atol=0)

    for path in root.glob("*/*.npy"):  # The policy sees this change only if the frames come from the cache.
        np.save(path, np.full_like(np.load(path), 7))
    assert np.unique(pixels(train_one_step("changed")[FRONT][:, -1])).tolist() == [7]


def test_held_out_and_excluded_episodes_stay_out_of_training(source):
    sides = items(source, PI05, {"eval_split": 0.3, "exclude_episodes": [1]})
    found = [[read_code(row[FRONT].movedim(0, -1))[::2] for row in rows] for rows in sides]
    assert found == [[(n, step) for step in range(VIDEO_STEPS, stop)] for n, stop in ((0, 14), (10, 15))]


def test_max_eval_samples_limits_the_held_out_samples(source):
    settings = {"steps": 1, "eval_steps": 1, "batch_size": 2, "num_workers": 0, "save_checkpoint": False}
    config = configured(source, DIFFUSION, {"eval_split": 0.3}, max_eval_samples=3, **settings)
    batch = train(lambda: train_on_windows(config))
    held_out = [read_code(frames[-1])[::2] for frames in pixels(batch[FRONT][2:])]
    assert held_out == [(10, step) for step in range(VIDEO_STEPS, VIDEO_STEPS + 3)]


def test_copies_of_an_episode_are_not_held_out_from_each_other(tmp_path, out):
    write_robomme(path := tmp_path / "record_dataset_VideoUnmask.h5", map(robomme_recording, (0, 1)))
    with h5py.File(path, "r+") as file:
        file.copy("episode_0", "episode_2")
    convert(path, out, to="arrow")
    with pytest.raises(UsageError, match=r"--dataset.exclude_episodes=\[2\]"):
        items(out, PI05, {"eval_split": 0.3})
    assert list(map(len, items(out, PI05, {"eval_split": 0.3, "exclude_episodes": [2]}))) == [10, 10]


def uploads_of(*flags):
    """Whether the command would upload the policy, its checkpoints and its logs. Nothing is trained."""
    found = []

    def note(config):
        config.validate()
        found.extend([config.policy.push_to_hub, config.save_checkpoint_to_hub, config.trackio.push_to_hub])

    with (
        patch("robomme_data.training.lerobot.training.train", SimpleNamespace(__wrapped__=note)),
        patch.object(sys, "argv", ["robomme-lerobot-train", *flags]),
    ):
        main()
    return found


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [False, False, False]),
        (["--policy.repo_id=me/policy"], [True, False, False]),
        (["--trackio.space_id", "me/logs"], [False, False, True]),
    ],
)
def test_it_uploads_only_what_a_flag_asks_for(source, flags, expected):
    assert uploads_of(f"--dataset.repo_id={source}", "--policy.type=act", *flags) == expected


@pytest.mark.parametrize("resume", [True, False])
def test_a_checkpoint_does_not_pass_its_uploads_on(run, source, tmp_path, caplog, resume):
    checkpoint = tmp_path / "checkpoints/000002/pretrained_model"
    shutil.copytree(run.checkpoint, checkpoint, ignore=shutil.ignore_patterns("*.safetensors"))
    uploading = {"push_to_hub": True, "repo_id": "someone/policy"}

    def upload_everything(config):
        config["policy"] |= uploading
        config["trackio"] |= {"push_to_hub": True, "space_id": "someone/logs"}
        config["save_checkpoint_to_hub"] = True

    edit_json(checkpoint / "train_config.json", upload_everything)
    edit_json(checkpoint / "config.json", lambda config: config.update(uploading))
    fine_tune = f"--policy.path={checkpoint}", f"--dataset.repo_id={source}"
    flags = (f"--config_path={checkpoint}", "--resume=true") if resume else fine_tune
    assert uploads_of(*flags) == [False, False, False]
    assert "Nothing is uploaded to someone/policy" in caplog.text


def test_padding_stays_black_under_augmentation_and_a_camera_may_have_no_past(source):
    invert = {"invert": ImageTransformConfig(type="RandomInvert", kwargs={"p": 1})}
    dataset = {"episodes": [0], "image_transforms": ImageTransformsConfig(enable=True, tfs=invert)}
    rows, _ = items(source, PI05_MEMORY, dataset, windows={"history_cameras": ["front"]})
    for camera, is_pad in ((FRONT, [True, False, False]), (WRIST, [True, True, False])):
        assert rows[0][f"{camera}_is_pad"].tolist() == is_pad
        assert [not frame.any() for frame in rows[0][camera]] == is_pad
        assert read_code(255 - rows[0][camera][-1].movedim(0, -1))[2] == VIDEO_STEPS


def test_the_augmentation_can_be_set_and_cleared_later(source):
    config = configured(source, PI05, {"episodes": [0]})
    with config.resources:
        config.validate()
        dataset, _ = make_train_eval_datasets(config)
    plain = dataset[0][FRONT]
    dataset.set_image_transforms(lambda image: 255 - image)
    assert torch.equal(dataset[0][FRONT], 255 - plain)
    dataset.clear_image_transforms()
    assert torch.equal(dataset[0][FRONT], plain)


def test_two_robots_join_with_a_buffer_each_and_a_mask_on_the_absent_camera(source, recall, tmp_path):
    options = {"pad_to": 14, "cameras": ["front", "wrist"], "camera_names": {"cam_head": "front"}}
    sources = f"{source},{recall.out / NAME}"
    config = configured(
        sources, PI05_MEMORY, {"episodes": [0, 3]}, windows=options | {"relative_actions": True}
    )
    with config.resources:
        config.validate()
        dataset, _ = make_train_eval_datasets(config)
    assert [dataset[index][f"{WRIST}_is_pad"].all() for index in (0, -1)] == [False, True]
    config.save_pretrained(tmp_path)
    for name, width in (("VideoUnmask", 8), (NAME, 14)):
        buffer = HistoryBuffer.from_json((tmp_path / f"history_buffer.{name}.json").read_text())
        assert len(buffer.robot.action_names) == width
    with pytest.raises(UsageError, match=f"choose from: VideoUnmask, {NAME}"):
        load_lerobot_policy(tmp_path)


@dataclass(frozen=True)
class OnlyEarlier(Sampler):
    def slots(self, clock):
        return 6

    def steps(self, now):
        return np.maximum(np.arange(now.step - 6, now.step), -1)


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        (DIFFUSION, {"history": "FrameSamp(8)"}, "takes 6 frames. Pass --policy.n_obs_steps=8"),
        (PI05, {"history": "FrameSamp(8)"}, "takes no history. Pass --policy.use_visual_memory=true"),
        (DIFFUSION, {"history": "TokenDrop(6)"}, "patches, not frames"),
        (DIFFUSION, {"history": "Keyframes(6)"}, "needs labels"),
        (DIFFUSION, {"history": {"sampler": "OnlyEarlier"}}, "takes its last frame as the current one"),
        (DIFFUSION, {"windows": {"relative_actions": True}}, "starts before the current step"),
        (DIFFUSION, {"windows": {"past_actions": True}}, "cannot take past_actions"),
        (DIFFUSION, {"windows": {"future": [4]}}, "cannot take future"),
        (DIFFUSION, {"windows": {"size": 64}}, "unknown option of --windows 'size'"),
        (PI05 | {"use_relative_actions": True}, {}, "statistics of absolute actions"),
        (PI05, {"dataset": {"streaming": True}}, "leave out --dataset.streaming"),
        ({"type": "tdmpc"}, {}, "future frames"),
    ],
)
def test_what_cannot_agree_is_refused_before_training(source, policy, settings, message):
    with pytest.raises(UsageError, match=message):
        configured(source, policy, **settings).validate()


def test_deltas_train_alone_and_are_refused_beside_targets(source, tmp_path, out):
    convert(write_mikasa(tmp_path / "download", episodes=1), out, to="arrow")
    deltas = out / "RememberColor3-v0"
    training, _ = items(deltas, PI05)
    recorded = mikasa_arrays()["action"]
    resting = [*np.zeros(7), recorded[-1, 7]]
    np.testing.assert_array_equal(training[-2]["action"], [*recorded[-2:], resting, resting])
    with pytest.raises(UsageError, match="one set of statistics cannot describe"):
        items(f"{source},{deltas}", PI05, windows={"pad_to": 25})
