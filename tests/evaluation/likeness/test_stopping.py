"""A fault ends the run: the client gets the cause, the log has it, and the server ends with an error."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

from robomme_data import FrameSamp, UsageError, convert, load_windows, rmbench_functions, serve
from tests.evaluation.likeness.scenes import FRONT, HOME, SceneRecording, draw
from tests.evaluation.serving.clients import RefusedError, connected
from tests.evaluation.serving.replay import serving
from tests.evaluation.serving.test_plus import _checkout, run  # noqa: F401 - `_checkout` is a fixture.
from tests.fixtures.collections import write_collection

NEW_SCENE = 100
CAUSE = "red and blue are swapped"


def first_request(*, swapped):
    """Two frames of a video that looks like nothing in training, and then the first step of execution."""
    front = draw("front", NEW_SCENE)
    video = [np.zeros_like(front)] * 2
    return {
        "front_rgb_list": [*video, front[..., ::-1] if swapped else front],
        "wrist_rgb_list": [*video, draw("wrist", NEW_SCENE)],
        "joint_state_list": [HOME[:7]] * 3,
        "gripper_state_list": [np.ones(2)] * 3,
        "task_goal": ["find it"],
        "is_first_step": True,
    }


def hold_still(sample):
    return sample["observation.state"][None]


def refuse_to_act(sample):
    raise AssertionError("the policy got a faulty observation")


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("history", [None, FrameSamp(2)], ids=repr)
def test_serve_tells_the_client_and_the_log_and_ends_with_an_error(scenes_out, tmp_path, history):
    buffer = load_windows(scenes_out, history).buffer()
    records, stop = SimpleQueue(), threading.Event()
    options = {"port": 0, "report": records.put, "stop": stop, "log": tmp_path / "run.jsonl"}
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve, refuse_to_act, buffer, **options)
        try:
            server = SimpleNamespace(url=f"ws://127.0.0.1:{records.get(timeout=60)['port']}")
            with connected(server) as client, pytest.raises(RefusedError, match=CAUSE):
                client.ask(first_request(swapped=True))
            with pytest.raises(UsageError, match=CAUSE):
                served.result(timeout=60)
        finally:
            stop.set()
    _start, episode = read_log(tmp_path / "run.jsonl")
    assert CAUSE in episode["error"]
    assert episode["likeness"]["findings"][FRONT]["fault"] == CAUSE
    assert "first_observations" not in episode["buffer"]


def test_a_new_scene_is_served_and_its_measurements_are_logged(scenes_out):
    with serving(hold_still, load_windows(scenes_out).buffer()) as server, connected(server) as client:
        client.ask(first_request(swapped=False))
    (episode,) = server.episodes
    front = episode["likeness"]["findings"][FRONT]
    assert front["verdict"] == "pass"
    assert 0 < front["distance"] < 3


def test_the_flag_turns_the_check_off(scenes_out):
    buffer = load_windows(scenes_out).buffer()
    with serving(hold_still, buffer, check_likeness=False) as server, connected(server) as client:
        client.ask(first_request(swapped=True))
    (episode,) = server.episodes
    assert (episode["likeness"], episode["error"], episode["calls"]) == (None, None, 1)


def test_plus_evaluation_gives_its_evaluator_a_fatal_error(scenes_out):
    environment = SimpleNamespace(reset=lambda: (first_request(swapped=True), {"task_goal": ["find it"]}))
    (result,), (record,) = run(refuse_to_act, load_windows(scenes_out, FrameSamp(2)).buffer(), environment)
    assert result["fatal"]
    assert CAUSE in result["error"]
    assert record["likeness"]["verdict"] == "fail"


@pytest.mark.slow
def test_rmbench_functions_raise_the_cause_after_writing_the_log(tmp_path, out):
    episodes = [SceneRecording(number, cameras=("cam_head",)) for number in range(5)]
    convert(write_collection(tmp_path / "collection", episodes, sidecars=False), out, to="arrow")
    windows = load_windows(out, FrameSamp(2))
    get_model, evaluate, _reset = rmbench_functions(
        refuse_to_act, windows.buffer(), log=tmp_path / "run.jsonl"
    )
    observation = {
        "observation": {"head_camera": {"rgb": draw("cam_head", NEW_SCENE, size=(48, 64))[..., ::-1]}},
        "joint_action": {"vector": episodes[0].vectors()[0]},
    }
    environment = SimpleNamespace(take_action_cnt=0, get_instruction=lambda: "find it")
    with pytest.raises(UsageError, match=CAUSE):
        evaluate(environment, get_model({}), observation)
    (episode,) = read_log(tmp_path / "run.jsonl")
    assert episode["likeness"]["verdict"] == "fail"
