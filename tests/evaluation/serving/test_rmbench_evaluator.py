"""RMBench's evaluator speaks XPolicyLab's protocol, with its own meaning for some keys."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, HistoryBuffer, UsageError, load_windows, rmbench_functions
from robomme_data.history.robot import ArrayType
from tests.evaluation.serving.clients import RefusedError, connected, msgpack_numpy_array
from tests.evaluation.serving.replay import XPOLICYLAB_PARTS, Replay, RoboTwinEnvironment, serving
from tests.fixtures.recording import Recording, encoded, read_code

RECORDING = Recording()
CASE = {"task_name": "swap_T", "seed": 100_003, "instruction": "swap them", "action_type": "joint"}
# A camera at (1, 2, 3) that looks along the world's +y, with the world's +z up.
WORLD_TO_CAMERA = np.array(
    [[1, 0, 0, -1], [0, 0, -1, 3], [0, 1, 0, -2]], np.float32
)  # x right, y down, z ahead
CAMERA_TO_WORLD = np.array(
    [[1, 0, 0, 1], [0, 0, -1, 2], [0, 1, 0, 3], [0, 0, 0, 1]]
)  # x right, y up, z behind


def observation(step=0, *, head=None, third_view=None, **more):
    """With the observer's view as `cam_third_view`."""
    vision = {
        "cam_head": {"color": RECORDING.frame("cam_head", step)} | (head or {}),
        "cam_third_view": {"color": RECORDING.frame("cam_observer", step)} | (third_view or {}),
    }
    state = dict(zip(XPOLICYLAB_PARTS, np.split(RECORDING.vectors()[step], [6, 7, 13]), strict=True))
    return {"vision": vision, "state": state, "instruction": "swap them"} | more


def first_sample(buffer, content, case=None, **options):
    samples = []

    def policy(sample):
        samples.append(sample)
        return np.zeros((1, 14))

    with serving(policy, buffer, **options) as server, connected(server, msgpack_numpy_array) as client:
        if case:
            client.xpolicylab("prepare_case", **case)
        client.xpolicylab("reset")
        client.call("update_obs", content)
        client.call("get_action")
    return samples[0]


def camera_shown(name, content, case=None, **options):
    sample = first_sample(HistoryBuffer(FrameSamp(2), 15, cameras=[name]), content, case, **options)
    return read_code(sample[f"observation.images.{name}"])[1]


@pytest.mark.parametrize(
    ("case", "head"), [(CASE, None), (None, {"extrinsics_matrix": WORLD_TO_CAMERA})], ids=["case", "matrix"]
)
def test_the_observer_is_never_taken_for_the_recorded_third_view(case, head):
    content = observation(head=head)
    with pytest.raises(RefusedError, match=r"third view is the observer.*--third-view-as-recorded"):
        camera_shown("cam_third_view", content, case)
    assert camera_shown("cam_observer", content, case) == "cam_observer"
    assert camera_shown("cam_head", content, case) == "cam_head"
    assert camera_shown("cam_third_view", content, case, third_view_as_recorded=True) == "cam_observer"
    assert "observation.images.cam_third_view" not in first_sample(HistoryBuffer(None, 15), content, case)


def test_the_third_view_of_other_clients_is_served_where_it_is_known():
    recorded = {"color": RECORDING.frame("cam_third_view", 0)}
    robodojo = observation(third_view=recorded, action={})
    with_matrices = observation(third_view=recorded | {"extrinsics_matrix": np.eye(4).tolist()})
    unknown = observation(third_view=recorded)
    assert camera_shown("cam_third_view", robodojo) == "cam_third_view"
    assert camera_shown("cam_third_view", with_matrices) == "cam_third_view"
    with pytest.raises(RefusedError, match=r"may be the observer.*--third-view-as-recorded"):
        camera_shown("cam_third_view", unknown)
    assert camera_shown("cam_third_view", unknown, third_view_as_recorded=True) == "cam_third_view"


@pytest.mark.parametrize(
    ("has_front_camera", "is_allowed", "shown"),
    [(True, False, "cam_third_view"), (True, True, "cam_third_view"), (False, True, "cam_observer")],
)
def test_the_third_view_in_process(datasets, has_front_camera, is_allowed, shown):
    environment = RoboTwinEnvironment(*Replay(datasets.robotwin, None).start(0))
    environment.take_action = lambda action: None
    content = environment.get_obs() | {"third_view_rgb": RECORDING.frame("cam_observer", 0)}
    buffer, seen = HistoryBuffer(None, 15, cameras=["cam_third_view"]), []

    def policy(sample):
        seen.append(read_code(sample["observation.images.cam_third_view"])[1])
        return np.zeros((1, 14))

    get_model, play, _ = rmbench_functions(policy, buffer)
    with pytest.raises(UsageError, match="third_view_as_recorded=True"):
        play(environment, get_model({}), content)
    if has_front_camera:
        content["observation"]["front_camera"] = {"rgb": RECORDING.frame("cam_third_view", 0)}
    get_model, play, _ = rmbench_functions(policy, buffer, third_view_as_recorded=is_allowed)
    play(environment, get_model({}), content)
    assert seen == [shown]


@pytest.mark.parametrize(
    "head",
    [
        {"extrinsics_matrix": WORLD_TO_CAMERA},
        {"extrinsics_matrix": CAMERA_TO_WORLD.tolist()},
        {"extrinsic_matrix": CAMERA_TO_WORLD},
    ],
    ids=["RMBench", "standard", "RoboDojo"],
)
def test_extrinsics_arrive_as_they_are_recorded(datasets, head):
    column = "observation.extrinsics.cam_head"
    buffer = load_windows(datasets.robotwin, cameras=["cam_head"], columns=[column]).buffer()
    np.testing.assert_array_equal(first_sample(buffer, observation(head=head))[column], CAMERA_TO_WORLD)


def test_depth_arrives_in_the_unit_of_training(datasets):
    column = "observation.depth.cam_head"
    buffer = load_windows(datasets.robotwin, cameras=["cam_head"]).buffer()
    buffer.robot = replace(buffer.robot, columns={column: ArrayType((2, 2), "uint16")})
    metres = {"depth": np.full((2, 2), 1.5, np.float32)}
    millimetres = {"approximate_depth": np.full((2, 2), 1500, np.uint16)}
    assert (first_sample(buffer, observation(head=metres | millimetres))[column] == 1500).all()
    with pytest.raises(RefusedError, match="units may differ"):
        first_sample(buffer, observation(head=metres))
    assert (
        first_sample(buffer, observation(head={"depth": np.full((2, 2), 1500.0)}), CASE)[column] == 1500
    ).all()


def test_the_instruction_is_read_from_either_key_and_never_made_up():
    buffer, content = HistoryBuffer(None, 15), observation()
    del content["instruction"]
    assert first_sample(buffer, content | {"instructions": ["swap", "exchange"]})["task"] == "swap"
    with pytest.raises(RefusedError, match="needs a text in 'instruction'"):
        first_sample(buffer, content)


def test_an_evaluator_that_waits_for_poses_is_refused():
    with pytest.raises(RefusedError, match="action_type=joint"):
        first_sample(HistoryBuffer(None, 15), observation(), CASE | {"action_type": "ee"})


def test_the_log_has_one_record_of_task_seed_and_success_for_each_episode():
    damaged = observation(1, head={"color": b"not an image"})
    episodes = [([observation(0), observation(1)], True), ([observation(0), damaged], False), ([], False)]
    samples = []
    buffer = HistoryBuffer(FrameSamp(2), 15, cameras=["cam_head"])
    with serving(
        lambda sample: samples.append(sample) or np.zeros((1, 14)), buffer, log="log.jsonl"
    ) as server:
        for seed, (steps, success) in enumerate(episodes):
            with connected(server, msgpack_numpy_array) as client, suppress(RefusedError):
                client.xpolicylab("prepare_case", **CASE | {"seed": seed})
                client.xpolicylab("reset", evaluation_id=f"run{seed}")
                for step in steps:
                    client.call("update_obs", step, evaluation_id=f"run{seed}")
                    client.call("get_action", evaluation_id=f"run{seed}")
            outcome = {"task_name": "swap_T", "seed": seed, "success": success}
            for _ in range(2):  # after a reconnect, and again as if the reply was lost
                with connected(server, msgpack_numpy_array) as client:
                    client.xpolicylab("trial_end", f"end{seed}", evaluation_id=f"run{seed}", **outcome)
    _, *records = map(json.loads, Path("log.jsonl").read_text().splitlines())
    assert [[each["client"][key] for key in ("task_name", "seed", "success")] for each in records] == [
        ["swap_T", 0, True],
        ["swap_T", 1, False],
        ["swap_T", 2, False],
    ]
    assert [(each["steps"], bool(each["error"])) for each in records] == [(2, False), (1, True), (0, False)]
    assert not {"seed", "task_name"} & samples[0].keys()


def test_an_episode_that_never_ends_has_its_task_and_seed_and_no_outcome():
    first_sample(HistoryBuffer(None, 15), observation(), CASE, log="log.jsonl")
    client = json.loads(Path("log.jsonl").read_text().splitlines()[-1])["client"]
    assert (client["task_name"], client["seed"], client.get("success")) == ("swap_T", 100_003, None)


def test_a_record_that_cannot_be_written_ends_the_evaluation(datasets):
    replay = Replay(datasets.robotwin, None, cameras=["cam_head"], steps=3)
    get_model, play, _ = rmbench_functions(replay.policy, replay.buffer, log="log.jsonl")
    Path("log.jsonl").unlink()
    Path("log.jsonl").mkdir()
    environment = RoboTwinEnvironment(*replay.start(0))
    with pytest.raises(DataError, match="a record could not be written"):
        play(environment, get_model({}), environment.get_obs())


def test_too_many_pixels_are_refused_before_any_is_decoded(monkeypatch):
    monkeypatch.setattr("robomme_data.core.media.images.decode", lambda *_: 1 / 0)
    large = {"color": encoded(np.zeros((4096, 4096), bool), "PNG")}
    batch = [observation(head=large, env_idx=index) for index in range(100)]
    one = observation(vision={f"camera{index}": large for index in range(100)})
    with serving(print, HistoryBuffer(None, 15)) as server, connected(server, msgpack_numpy_array) as client:
        with pytest.raises(RefusedError, match=r"decode to 5(\.0)? GB"):
            client.call("update_obs_batch", batch)
        with pytest.raises(RefusedError, match="limit is 16 cameras"):
            client.call("update_obs", one)
