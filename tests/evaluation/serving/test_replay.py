"""Through each protocol, the policy's input is the training sample at every call."""

import numpy as np
import pytest

from robomme_data import FrameSamp, HistoryBuffer
from robomme_data.evaluation.serving.protocols.rmbench import rmbench_functions
from tests.evaluation.serving import clients
from tests.evaluation.serving.clients import connected, msgpack_numpy_array
from tests.evaluation.serving.replay import (
    ROBOTWIN_CAMERAS,
    SAMPLERS,
    Replay,
    RoboTwinEnvironment,
    play_vla_eval,
    serving,
)

WINDOWS = [(history, features) for history in SAMPLERS for features in (None, "grid")]
QUICK_WINDOWS = [(None, None), (FrameSamp(8), None), (FrameSamp(8), "grid")]

each_window = pytest.mark.parametrize(
    ("history", "features"),
    [pytest.param(*window, marks=() if window in QUICK_WINDOWS else pytest.mark.slow) for window in WINDOWS],
    ids=str,
)


def robomme_replay(datasets, history, **options):
    return Replay(datasets.robomme, history, **({"history_cameras": ["front"]} if history else {}) | options)


def robotwin_replay(datasets, history, **options):
    cameras = {"cameras": list(ROBOTWIN_CAMERAS)} | ({"history_cameras": ["cam_head"]} if history else {})
    return Replay(datasets.robotwin, history, **cameras | options)


def play_rmbench(replay, **options):
    get_model, play, reset_model = rmbench_functions(replay.policy, replay.buffer, **options)
    model = get_model({"seed": 7})
    for index in (0, 1):
        environment = RoboTwinEnvironment(*replay.start(index))
        reset_model(model)
        while environment.take_action_cnt < environment.step_lim:
            play(environment, model, environment.get_obs())


@each_window
def test_the_two_evaluators_of_robomme(datasets, history, features):
    replay = robomme_replay(datasets, history, features=features, image_size=32, chunk=20)
    with serving(replay.policy, replay.buffer) as server, connected(server) as client:
        for play in (clients.play_challenge, clients.play_mme_vla):
            play(client, *replay.start(1))
            client.ask({"reset": True})
    assert [(each["video_steps"], each["steps"], each["calls"]) for each in server.episodes] == [
        (4, 21, 2),
        (4, 33, 3),  # it plays 16 of the 20
    ]


@each_window
def test_xpolicylab_in_batches_and_rmbench(datasets, history, features):
    replay = robotwin_replay(datasets, history, features=features, steps=13)
    with serving(replay.policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        episodes = replay.start(0, 1)
        episodes[0].last = 7
        clients.play_xpolicylab(client, *episodes)
    assert [(each["client"]["env_idx"], each["steps"]) for each in server.episodes] == [(0, 7), (1, 12)]
    play_rmbench(replay)
    assert replay.calls == 2 + 3 + 2 * 3


@pytest.mark.newest
@pytest.mark.parametrize(("history", "features"), WINDOWS, ids=str)
def test_the_real_client_of_vla_eval(datasets, history, features):
    pytest.importorskip("vla_eval")
    for replay in (
        robomme_replay(datasets, history, features=features, steps=13, without=["history.state"]),
        robotwin_replay(datasets, history, features=features, steps=13),
    ):
        with serving(replay.policy, replay.buffer) as server:
            play_vla_eval(server, replay, 1)
        (record,) = server.episodes
        assert (record["steps"], record["calls"], record["client"]["seed"]) == (12, 3, 4242)
        assert record["withheld"] == (["history.state"] if history and record["video_steps"] else [])


def test_columns_padding_and_past_and_relative_actions(datasets):
    options = {
        "columns": ["observation.pose.left"],
        "past_actions": True,
        "relative_actions": True,
        "pad_to": 16,
    }
    replay = robotwin_replay(datasets, FrameSamp(6), steps=13, **options)
    policy = replay.policy

    def nearly(sample):  # relative actions that were made absolute again differ by rounding
        (episode,) = replay.running
        expected = replay.windows.at(episode.index, episode.step)["history.action"]
        np.testing.assert_allclose(sample["history.action"], expected, atol=1e-6)
        return policy(sample | {"history.action": expected})

    replay.policy = nearly
    with serving(nearly, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        clients.play_xpolicylab(client, *replay.start(1))
    play_rmbench(replay)
    assert replay.calls == 9


def test_the_optional_lists_of_the_challenge(datasets):
    replay = Replay(datasets.robomme, FrameSamp(6), columns=["observation.pose", "observation.depth.front"])
    with serving(replay.policy, replay.buffer) as server, connected(server) as client:
        clients.play_challenge(client, *replay.start(0))
    assert replay.calls == 2


def test_a_buffer_made_by_hand(datasets):
    replay = Replay(datasets.robomme, FrameSamp(6))
    with serving(replay.policy, HistoryBuffer(FrameSamp(6), 20)) as server, connected(server) as client:
        clients.play_challenge(client, *replay.start(0))
    assert (replay.calls, server.episodes[0]["datasets"]) == (2, {})


def test_an_xpolicylab_client_before_1_0_gets_one_action_at_a_time(datasets):
    replay = robotwin_replay(datasets, FrameSamp(6), steps=13)
    (episode,) = replay.start(0)
    with serving(replay.policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        while not episode.is_over:
            (action,) = client.xpolicylab("infer", observation=episode.xpolicylab())["actions"]
            episode.take_parts(action)
    assert replay.calls == 3
