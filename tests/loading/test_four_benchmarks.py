"""One loader for all four benchmarks, and what their delta actions change or refuse."""

import json
import pickle
from typing import NamedTuple

import numpy as np
import pytest

from robomme_data import (
    Combined,
    DataError,
    Events,
    HistoryBuffer,
    OpenpiDataset,
    Recent,
    UsageError,
    load_windows,
    rmbench_functions,
)
from robomme_data.core.media.resize import remove_padding
from tests.evaluation.serving.clients import RefusedError, connected, vla_eval_array
from tests.evaluation.serving.replay import serving
from tests.fixtures import robomemarena
from tests.fixtures.benchmarks import RMBENCH_EPISODES, ROBOMME_EPISODES, write_four_benchmarks
from tests.fixtures.collections import edit_json
from tests.fixtures.mikasa import mikasa_arrays
from tests.fixtures.recording import read_code
from tests.history.test_buffer import assert_replay_equals_training
from tests.running import NAME, convert

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MIKASA, MIKASA_VLA, ARENA = "RememberColor3-v0", "RememberColor3-VLA-v0", robomemarena.NAME
MIXED = {"pad_to": 25, "image_size": 64, "camera_names": {"cam_head": "front"}}
HORIZON = 3
ZERO_DELTAS = {"absolute": 0, "joint_delta": 7, "pose_delta": 6}  # How many actions are zero at rest.


class Truth(NamedTuple):
    """What the fixtures recorded for one task. `episodes` has the states and the actions of each."""

    task: str
    camera: str
    shape: tuple
    clock: int
    video_steps: int
    episodes: list


def list_robomme_tables(recording):
    state = np.hstack([recording.values(7, 1), recording.values(2, 2)[:, :1]])
    return state, recording.values(8, 4)


def list_mikasa_tables(number, state_key):
    arrays = mikasa_arrays(number, vla=state_key == "proprio")
    return arrays[state_key], arrays["action"]


def list_arena_tables(number):
    rows = robomemarena.make_rows(number)
    return np.hstack([rows["obs/ee_states"], rows["obs/gripper_states"]]), rows["actions"]


RMBENCH_TABLES = [(episode.vectors()[:-1], episode.vectors()[1:]) for episode in RMBENCH_EPISODES]
TRUTHS = {
    "dual_arm/absolute": Truth(NAME, "cam_head", (72, 96, 3), 15, 0, RMBENCH_TABLES),
    "panda/absolute": Truth(
        "VideoUnmask", "front", (64, 64, 3), 20, 4, list(map(list_robomme_tables, ROBOMME_EPISODES))
    ),
    "panda/joint_delta": Truth(
        MIKASA, "front", (48, 64, 3), 20, 0, [list_mikasa_tables(number, "joints") for number in (0, 1)]
    ),
    "panda/pose_delta": Truth(
        MIKASA_VLA, "front", (48, 64, 3), 20, 0, [list_mikasa_tables(number, "proprio") for number in (0, 1)]
    ),
    "panda_robosuite/pose_delta": Truth(
        ARENA, "front", (48, 64, 3), 20, 0, list(map(list_arena_tables, (0, 1)))
    ),
}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return write_four_benchmarks(tmp_path_factory.mktemp("four") / "downloads")


@pytest.fixture(scope="module")
def mixed(downloads):
    convert(downloads, downloads.with_name("out"), to="arrow")
    return downloads.with_name("out")


def list_chunk_rows(truth, number):
    """The recorded actions in all chunks of an episode."""
    actions = truth.episodes[number][1]
    steps = range(truth.video_steps, len(actions))
    return np.concatenate([actions[step : step + HORIZON] for step in steps])


def assert_is_recorded_step(sample, truth, trained_number):
    """Find the sample's episode and step in its pixels, and compute all its numbers from the recording."""
    number, camera, step = read_code(remove_padding(sample["observation.images.front"], truth.shape))
    assert camera == truth.camera
    past_frames = sample["history.images.front"][sample["history.mask"]]
    past_steps = [past for past in (step - 4, step - 2, step) if past >= 0]
    assert [read_code(remove_padding(frame, truth.shape))[2] for frame in past_frames] == past_steps
    ages = [(step - past) / truth.clock for past in past_steps]
    np.testing.assert_allclose(sample["history.age"][sample["history.mask"]], ages, rtol=1e-6)
    has_wrist = truth.task != NAME
    assert sample["camera_mask.wrist"] == sample["observation.images.wrist"].any() == has_wrist

    states, actions = truth.episodes[number]
    real_actions = actions[step : step + HORIZON]
    resting = actions[-1].copy()
    resting[: ZERO_DELTAS[sample["action_space"].partition("/")[2]]] = 0
    chunk = np.vstack([real_actions, *[resting] * (HORIZON - len(real_actions))])
    assert sample["action_mask"].sum() == len(real_actions)

    trained_states = truth.episodes[trained_number][0][truth.video_steps :]
    expected = {
        "observation.state": (states[step], trained_states),
        "action": (chunk, list_chunk_rows(truth, trained_number)),
    }
    for key, (recorded, trained) in expected.items():
        is_real = sample[f"dimension_mask.{key.rpartition('.')[2]}"]
        assert is_real.tolist() == [position < trained.shape[1] for position in range(25)]
        assert not sample[key][..., ~is_real].any()
        normalized = (recorded - trained.mean(axis=0)) / trained.std(axis=0)
        np.testing.assert_allclose(sample[key][..., is_real], normalized, rtol=1e-3, atol=1e-3)
    return number, step


def test_one_loader_gives_batches_of_all_four_benchmarks(mixed):
    windows = load_windows(mixed, Recent(frames=3, stride=2), action_horizon=HORIZON, **MIXED)
    training, held_out = windows.split(0.5, by="task")
    training = training.normalized()
    held_out = pickle.loads(pickle.dumps(held_out.normalized(like=training)))
    assert training.action_spaces == held_out.action_spaces == list(TRUTHS)

    trained_numbers = {}
    for index in range(len(training)):
        sample = training[index]
        frame = remove_padding(sample["observation.images.front"], TRUTHS[sample["action_space"]].shape)
        trained_numbers[sample["action_space"]] = read_code(frame)[0]
    for side, weights in ((training, training.task_weights()), (held_out, None)):
        seen = set()
        for batch in side.batches(16, weights=weights):
            for row in np.flatnonzero(batch["valid"]):
                sample = {key: values[row] for key, values in batch.items()}
                space = sample["action_space"]
                number, step = assert_is_recorded_step(sample, TRUTHS[space], trained_numbers[space])
                assert (number == trained_numbers[space]) == (side is training)
                seen.add((space, step))
        assert {space for space, _ in seen} == set(TRUTHS)
    assert len(seen) == len(held_out)


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=list(TRUTHS))
def test_the_buffer_of_each_benchmark_equals_training_and_restores_its_actions(mixed, truth):
    history = Combined(Events(2), Recent(frames=2, stride=3))
    windows = load_windows(mixed, history, past_actions=True, **MIXED).normalized()
    buffer = HistoryBuffer.from_json(windows.buffer(dataset=truth.task).to_json())
    episode = windows.tasks[truth.task][0]
    assert_replay_equals_training(windows, buffer, [episode])
    sample = windows.at(episode, windows.recorded_steps(episode)[1][-1])
    distances = [
        np.abs(buffer.robot_actions(sample["action"]) - actions[-1]).max() for _, actions in truth.episodes
    ]
    assert min(distances) < 1e-5


def test_robots_that_differ_only_in_their_type_share_no_buffer(downloads, mixed, out):
    convert(downloads / "mikasa" / MIKASA, out, to="arrow", name="twin", episodes="0")
    twin = out / "twin"
    edit_json(twin / "robomme.json", lambda content: content["dataset"]["features"].update(robot_type="fr3"))
    with pytest.raises(UsageError, match="Pass dataset="):
        load_windows([mixed / MIKASA, twin], pad_to=25).buffer()


def test_events_follow_one_of_two_fingers_with_opposite_signs(mixed):
    closing = robomemarena.CLOSING_STEP + 2  # By then the fingers have moved a fifth of their stroke.
    steps = load_windows(mixed / ARENA, Events(3)).history_steps(0, robomemarena.STEPS - 1)
    assert steps.tolist() == [-1, closing, closing + 8]


@pytest.mark.parametrize("name", [MIKASA, MIKASA_VLA, ARENA])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relative_actions": True}, "deltas already"),
        ({"relative_actions": [0, 1]}, "deltas already"),
        ({"action_fps": 10}, "would move less far"),
    ],
)
def test_options_for_targets_are_refused_for_deltas(mixed, name, options, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        load_windows([mixed / "VideoUnmask", mixed / name], **options, pad_to=25, image_size=8)


def test_a_stride_leaves_no_delta_out_of_a_chunk(mixed):
    windows = load_windows(mixed / MIKASA, stride=4, action_horizon=4, action_fps=20, episodes=0, cameras=[])
    played = np.concatenate([sample["action"] for sample in windows])
    np.testing.assert_array_equal(played, mikasa_arrays()["action"])


def test_deltas_never_share_statistics_with_another_action_space(mixed, tmp_path):
    with pytest.raises(UsageError, match="pass pad_to=25"):
        load_windows(mixed)
    windows = load_windows(mixed, **MIXED)
    with pytest.raises(UsageError, match="cannot describe the action spaces dual_arm/absolute and panda"):
        windows.statistics()
    assert windows.statistics(by="task").keys() == windows.tasks.keys()
    np.testing.assert_allclose(windows.normalized().statistics()["action"]["mean"], 0, atol=1e-5)
    with pytest.raises(UsageError, match="cannot describe"):
        OpenpiDataset(mixed, action_horizon=2, cache=False, **MIXED).save_norm_stats(tmp_path, delta=False)


@pytest.mark.slow
def test_each_trainer_takes_deltas_as_they_are_or_refuses_them(downloads, out):
    convert(downloads / "mikasa" / MIKASA, out, to="arrow", preset="groot")
    dataset = OpenpiDataset(out / MIKASA, action_horizon=2, cache=False)
    with pytest.raises(UsageError, match="pass delta=False"):
        dataset.save_norm_stats(out / "assets")

    modalities = json.loads((out / f"{MIKASA}_groot/meta/modality.json").read_bytes())
    assert modalities["action"] == {"delta_arm": {"start": 0, "end": 7}, "gripper": {"start": 7, "end": 8}}
    covered = [index for span in modalities["state"].values() for index in range(span["start"], span["end"])]
    assert covered == list(range(25))
    with pytest.raises(DataError, match="Mem-0 needs two arms"):
        convert(downloads / "mikasa" / MIKASA, out, preset="mem0")


@pytest.mark.slow
def test_an_evaluator_of_targets_refuses_a_policy_of_deltas(mixed):
    windows = load_windows(mixed / MIKASA, cameras=[])
    buffer = HistoryBuffer.from_json(windows.buffer().to_json())
    deltas = windows[0]["action"]
    get_model, _, _ = rmbench_functions(lambda sample: deltas, buffer)
    with pytest.raises(UsageError, match=f"plays absolute targets.*deltas of {MIKASA}"):
        get_model({})

    observation = {"task_description": "", "state": windows[0]["observation.state"]}
    with serving(lambda sample: deltas, buffer) as server:
        with connected(server, vla_eval_array) as client:
            client.vla_eval("episode_start", 1, {"task": {"env_id": MIKASA}})
            np.testing.assert_array_equal(
                client.vla_eval("observation", 2, observation)["actions"], deltas[0]
            )
            client.vla_eval("episode_start", 3, {"task": {"env_id": "BinFill"}})
            assert "plays absolute targets" in client.receive()["payload"]["error"]
        with connected(server) as client, pytest.raises(RefusedError, match="plays absolute targets"):
            client.ask({"add_buffer": True})
