"""RoboMME's messages carry no id. A repeated one must not enter twice, nor may two evaluators mix."""

import numpy as np
import pytest

from robomme_data import FrameSamp, HistoryBuffer
from tests.evaluation.serving import clients
from tests.evaluation.serving.clients import RefusedError, connected
from tests.evaluation.serving.replay import Replay, serving
from tests.evaluation.serving.test_server import request


class Scene:
    """A cube that stays in its place, and an arm that moves a pixel a step."""

    def __init__(self, cube, *, speed=1, turns_joints=True):
        self.cube, self.speed, self.turns_joints, self.step = cube, speed, turns_joints, -1

    def request(self, steps=1):
        lists = {"front_rgb_list": [], "joint_state_list": [], "gripper_state_list": []}
        is_first = self.step < 0
        for _ in range(steps):
            self.step += 1
            arm = self.step * self.speed
            frame = np.zeros((64, 64, 3), np.uint8)
            frame[:8, arm : arm + 8] = 200
            frame[40:48, self.cube : self.cube + 8] = 200
            lists["front_rgb_list"].append(frame)
            lists["joint_state_list"].append(np.full(7, 0.01 * arm * self.turns_joints))
            lists["gripper_state_list"].append(np.zeros(2))
        return lists | {"task_goal": ["pick the cube"], "is_first_step": is_first}


def counting(chunk):
    """A server whose actions tell the step that the policy saw."""
    return serving(
        lambda sample: np.full((chunk, 8), sample["history.steps"].max()), HistoryBuffer(FrameSamp(4), 20)
    )


def post(server, message):
    return request(server, "POST", "/reset" if "reset" in message else "/infer", message)


@pytest.mark.parametrize("chunk", [2, 5])
def test_every_request_of_the_challenge_comes_twice(datasets, chunk):
    replay = Replay(datasets.robomme, FrameSamp(32), chunk=chunk, steps=6)
    (episode,) = replay.start(0)
    with serving(replay.policy, replay.buffer) as server, connected(server) as client:
        message = clients.first_request(episode)
        while message:
            actions = client.ask(message)["actions"]
            np.testing.assert_array_equal(client.ask(message)["actions"], actions)
            message = clients.next_request(episode, actions)
    (record,) = server.episodes
    assert record["steps"] == 1 + chunk * (replay.calls - 1)
    assert record["calls"] == replay.calls


@pytest.mark.parametrize(("chunk", "turns_joints"), [(1, True), (4, True), (4, False)])
def test_a_repeat_over_http_gets_the_same_reply(chunk, turns_joints):
    scene = Scene(0, turns_joints=turns_joints)
    with counting(chunk) as server:
        for message in (scene.request(), scene.request(chunk), scene.request(chunk)):
            reply = post(server, message)
            assert reply[0] == 200
            assert post(server, message) == reply
    assert [each["steps"] for each in server.episodes] == [1 + 2 * chunk]


@pytest.mark.parametrize("chunk", [1, 4])
def test_equal_requests_count_while_nothing_moves(chunk):
    scene = Scene(0, speed=0)
    with counting(chunk) as server, connected(server) as client:
        steps = [client.ask(scene.request(size))["actions"][0, 0] for size in (1, chunk, chunk, chunk)]
    assert steps == [0, chunk, 2 * chunk, 3 * chunk]


def test_mme_vla_cannot_add_the_same_steps_twice():
    scene = Scene(0)
    with counting(4) as server, connected(server) as client:
        for size in (1, 4):
            message = scene.request(size)
            history, inference = clients.mme_vla_messages(
                message | {"wrist_rgb_list": message["front_rgb_list"]}
            )
            del inference["observation/wrist_image"]
            client.ask(history)
            client.ask(inference)
        with pytest.raises(RefusedError, match="repeats the steps"):
            client.ask(history)


@pytest.mark.parametrize("chunk", [1, 4])
@pytest.mark.parametrize("requests_before", [0, 2])
@pytest.mark.parametrize("requests_between", [0, 2])
def test_a_second_evaluator_with_the_same_goal_is_refused(chunk, requests_before, requests_between):
    first, second = Scene(0), Scene(30)
    with counting(chunk) as server:
        for scene, requests in ((first, requests_before), (second, requests_between)):
            messages = [{"reset": True}, scene.request(), *(scene.request(chunk) for _ in range(requests))]
            assert {post(server, message)[0] for message in messages} == {200}
        status, cause = post(server, first.request(chunk))
        assert (status, b"two evaluators" in cause) == (500, True)
        assert post(server, second.request(chunk))[0] == 500
    assert server.episodes[-1]["steps"] == 1 + chunk * requests_between
    assert "two evaluators" in server.episodes[-1]["error"]


def test_of_two_evaluators_that_start_at_once_the_first_goes_on():
    first, second = Scene(0), Scene(30)
    with counting(4) as server:
        messages = [{"reset": True}, {"reset": True}, first.request(), second.request(), first.request(4)]
        assert [post(server, message)[0] for message in messages] == [200, 200, 200, 500, 200]
    assert [each["steps"] for each in server.episodes] == [5]


def test_one_evaluator_may_pass_where_its_last_episode_stopped():
    with counting(1) as server:
        for cube, length in ((0, 4), (0, 8), (30, 8)):
            scene = Scene(cube)
            messages = [{"reset": True}, *(scene.request() for _ in range(length))]
            assert {post(server, message)[0] for message in messages} == {200}
    assert [each["steps"] for each in server.episodes] == [4, 8, 8]


def test_one_evaluator_may_play_a_scene_again_whose_cube_jumps():
    with counting(1) as server:
        for length in (21, 25):
            scene = Scene(0, speed=0)
            messages = [{"reset": True}, *(scene.request() for _ in range(20))]
            scene.cube = 30
            messages += [scene.request() for _ in range(length - 20)]
            assert {post(server, message)[0] for message in messages} == {200}


def test_damaged_frames_over_http_get_their_own_cause():
    scene = Scene(0)
    with counting(1) as server:
        post(server, scene.request())
        status, cause = post(server, scene.request() | {"front_rgb_list": [np.zeros((4, 4))]})
    assert (status, b"must be (H, W, 3) uint8" in cause) == (500, True)
