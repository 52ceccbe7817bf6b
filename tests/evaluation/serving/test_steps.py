"""Each step enters the history once, a thinner history is refused, and the answer stays outside."""

import numpy as np
import pytest

from robomme_data import FrameSamp, HistoryBuffer, UsageError
from robomme_data.evaluation.serving.protocols.rmbench import rmbench_functions
from tests.evaluation.serving import clients
from tests.evaluation.serving.clients import RefusedError, connected, msgpack_numpy_array, vla_eval_array
from tests.evaluation.serving.replay import Replay, RoboTwinEnvironment, serving
from tests.evaluation.serving.test_replay import robomme_replay, robotwin_replay
from tests.fixtures.recording import jpeg, swatch_error

HISTORY = FrameSamp(32)


def vla_eval_observation(episode):
    row = episode.row()
    images = {"agentview": row["observation.images.front"], "wrist": row["observation.images.wrist"]}
    return {"images": images, "states": row["observation.state"], "task_description": episode.task}


def test_xpolicylab_reconnects_and_repeats_every_message(datasets):
    replay = robotwin_replay(datasets, HISTORY, steps=8, chunk=3)
    (episode,) = replay.start(0)

    def twice(function, obs=None):
        for _ in range(2):
            with connected(server, msgpack_numpy_array) as client:
                result = client.call(function, obs, message_id=f"{function}{episode.step}", step=replay.calls)
        return result

    with serving(replay.policy, replay.buffer) as server:
        chunk = []
        while not episode.is_over:
            twice("update_obs", episode.xpolicylab())
            chunk = chunk or twice("get_action")
            episode.take_parts(chunk.pop(0))
    assert [(each["steps"], each["calls"]) for each in server.episodes] == [(7, 3)]


def test_a_loop_that_reads_the_last_step_of_a_chunk_twice(datasets):
    replay = robotwin_replay(datasets, HISTORY, steps=11)
    (episode,) = replay.start(0)
    with serving(replay.policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        while not episode.is_over:
            client.call("update_obs", episode.xpolicylab())
            for action in client.call("get_action"):
                episode.take_parts(action)
                client.call("update_obs", episode.xpolicylab())
    assert (server.episodes[0]["steps"], replay.calls) == (11, 2)


def test_clients_with_the_same_ids_keep_their_own_history(datasets):
    replay = robotwin_replay(datasets, HISTORY, steps=4, chunk=1)
    episodes = replay.start(0, 1)
    with (
        serving(replay.policy, replay.buffer) as server,
        connected(server, msgpack_numpy_array) as first,
        connected(server, msgpack_numpy_array) as second,
    ):
        for _ in range(3):
            for client, episode in zip((first, second), episodes, strict=True):
                client.call("update_obs", episode.xpolicylab() | {"env_idx": 0})
                episode.take_parts(*client.call("get_action"))
        with connected(server, msgpack_numpy_array) as third, pytest.raises(RefusedError, match="another's"):
            third.call("get_action", step=3)
    assert replay.calls == 6


def test_vla_eval_repeats_a_message_and_retries_after_the_policy_failed(datasets):
    replay = robomme_replay(datasets, HISTORY, chunk=1)
    (episode,) = replay.start(0)
    seen = []

    def policy(sample):
        seen.append(int(sample["history.mask"].sum()))
        if len(seen) == 2:
            raise ZeroDivisionError("oops")
        return np.zeros((1, 8))

    with serving(policy, replay.buffer) as server, connected(server, vla_eval_array) as client:
        with pytest.raises(RefusedError, match="before episode_start"):
            client.vla_eval("observation", 1, vla_eval_observation(episode))
        client.vla_eval("episode_start", 2, {"task": {"env_id": "BinFill"}})
        for _ in range(2):
            client.vla_eval("observation", 3, vla_eval_observation(episode))
        episode.step += 1
        with pytest.raises(RefusedError, match="ZeroDivisionError: oops"):
            client.vla_eval("observation", 4, vla_eval_observation(episode))
        client.vla_eval("observation", 5, vla_eval_observation(episode))

        client.vla_eval("episode_start", 6, {"task": {"env_id": "VideoUnmask"}})
        with pytest.raises(RefusedError, match="send_video_history"):
            client.vla_eval("observation", 7, vla_eval_observation(episode))
    assert seen == [1, 2, 2]


def test_withheld_frames_and_cameras_are_refused(datasets):
    replay = Replay(datasets.robomme, HISTORY)
    with serving(replay.policy, replay.buffer) as server:
        (episode,) = replay.start(1)
        first = clients.first_request(episode)
        history, inference = clients.mme_vla_messages(first)
        with connected(server) as client:
            client.ask(history)
            with pytest.raises(
                RefusedError, match=r"history needs observation\.images\.wrist, which MME-VLA"
            ):
                client.ask(inference)
        for message, cause in [
            (inference, "use_history"),
            (first | {"is_first_step": False}, "never got"),
        ]:
            with connected(server) as client, pytest.raises(RefusedError, match=cause):
                client.ask(message)
        with connected(server) as client:
            request = clients.next_request(episode, client.ask(first)["actions"][:4])
            with pytest.raises(RefusedError, match="sent 4 for 5 actions"):
                client.ask(request)
    assert "sent 4 for 5" in server.episodes[-1]["error"]


def test_xpolicylab_without_the_frames_of_a_chunk_is_refused(datasets):
    replay = robotwin_replay(datasets, HISTORY)
    (episode,) = replay.start(0)
    with serving(replay.policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        client.call("update_obs", episode.xpolicylab())
        for action in client.call("get_action"):
            episode.take_parts(action)
        client.call("update_obs", episode.xpolicylab())
        with pytest.raises(RefusedError, match=r"call_failed: .* 4 of which never came"):
            client.call("get_action")
        with pytest.raises(RefusedError, match="unknown function '__class__'"):
            client.call("__class__")
        with pytest.raises(RefusedError, match="unknown_message_type"):
            client.xpolicylab("shutdown")
        clients.play_xpolicylab(client, *replay.start(1))


def test_xpolicylab_with_more_observations_than_actions_is_refused(datasets):
    replay = robotwin_replay(datasets, HISTORY, chunk=2)
    (episode,) = replay.start(0)
    with serving(replay.policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        client.call("update_obs", episode.xpolicylab())
        first, second = client.call("get_action")
        episode.take_parts(first)
        for _ in range(2):
            client.call("update_obs", episode.xpolicylab())
        episode.take_parts(second)
        with pytest.raises(RefusedError, match="sent one more"):
            client.call("update_obs", episode.xpolicylab())


def ask_after_a_video(replay, policy, buffer):
    """Send vla-eval's first observation, whose video has no states."""
    (episode,) = replay.start(0)
    video = {"video_history": episode.robomme(with_video=True)["front_rgb_list"][:-1]}
    with serving(policy, buffer) as server, connected(server, vla_eval_array) as client:
        client.vla_eval("episode_start", 1, {"task": {"env_id": "VideoUnmask"}})
        client.vla_eval("observation", 2, vla_eval_observation(episode) | video)


def test_states_that_vla_eval_does_not_send_reach_no_transform_and_no_policy(datasets):
    def rename(sample):
        return {key.replace("history.state", "past"): value for key, value in sample.items()}

    def policy(sample):
        samples.append(sample)
        return np.zeros((1, 8))

    replay, samples = robomme_replay(datasets, HISTORY), []
    with pytest.raises(RefusedError, match=r"the policy needs history\.state\. vla-eval sends no states"):
        ask_after_a_video(replay, lambda sample: sample["history.state"], replay.buffer)
    buffer = replay.windows.buffer(transform=rename)
    with pytest.raises(RefusedError, match="--no-past-states"):
        ask_after_a_video(replay, policy, buffer)
    buffer.past_states = False
    ask_after_a_video(replay, policy, HistoryBuffer.from_json(buffer.to_json(), transform=rename))
    (sample,) = samples
    assert sample["history.mask"].sum() == 5
    assert not {"past", "history.state"} & sample.keys()


def test_openpi_gets_the_whole_chunk_or_a_refusal(datasets):
    def ask(replay):
        _, inference = clients.mme_vla_messages(clients.first_request(*replay.start(0)))
        with serving(replay.policy, replay.buffer) as server, connected(server, reset=False) as client:
            client.receive()
            chunks = [client.ask(inference)["actions"].shape for _ in range(2)]
        return chunks, server.episodes[0]["protocol"]

    assert ask(robomme_replay(datasets, None, chunk=50)) == ([(50, 8)] * 2, "openpi's client")
    with pytest.raises(RefusedError, match="openpi's client sends neither"):
        ask(robomme_replay(datasets, HISTORY))


def test_a_grounded_subgoal_is_not_passed_as_a_simple_one(datasets):
    replay = robomme_replay(datasets, None)
    observation = vla_eval_observation(*replay.start(0)) | {"subgoal": "pick the cube at <12, 34>"}
    with (
        serving(lambda sample: sample["label.simple_subgoal"], replay.buffer, oracle=True) as server,
        connected(server, vla_eval_array) as client,
    ):
        client.vla_eval("episode_start", 1, {})
        with pytest.raises(RefusedError, match="subgoal_mode"):
            client.vla_eval("observation", 2, observation)


def test_rmbench_refuses_an_action_outside_eval(datasets):
    replay = robotwin_replay(datasets, HISTORY)
    get_model, play, _ = rmbench_functions(replay.policy, replay.buffer)
    environment, model = RoboTwinEnvironment(*replay.start(0)), get_model({})
    play(environment, model, environment.get_obs())
    environment.take_action_cnt += 1
    with pytest.raises(UsageError, match="environment is at step 6"):
        play(environment, model, environment.get_obs())


@pytest.mark.parametrize("oracle", [False, True])
def test_subgoals_reach_only_an_oracle(datasets, oracle):
    replay = robomme_replay(datasets, HISTORY)
    history, inference = clients.mme_vla_messages(clients.first_request(*replay.start(0)))
    samples = []
    with (
        serving(
            lambda sample: samples.append(sample) or np.zeros((1, 8)), replay.buffer, oracle=oracle
        ) as server,
        connected(server) as client,
    ):
        client.ask(history)
        client.ask(inference | {"simple_subgoal": "Pick RED", "grounded_subgoal": "Pick RED", "seed": 1})
    added = {key: samples[0][key] for key in samples[0].keys() - replay.windows[0].keys()}
    assert added == (
        dict.fromkeys(["label.simple_subgoal", "label.grounded_subgoal"], "pick red") if oracle else {}
    )
    assert server.episodes[0]["oracle"] is oracle


@pytest.mark.parametrize("color", ["swapped", "marked"])
def test_encoded_frames_of_xpolicylab_arrive_in_true_colors(datasets, color):
    replay = robotwin_replay(datasets, None)
    observation = replay.start(0)[0].xpolicylab()
    head = observation["vision"]["cam_head"]
    head["color"] = np.frombuffer(jpeg(head["color"], color), np.uint8)
    errors = []

    def policy(sample):
        errors.append(swatch_error(sample["observation.images.cam_head"]))
        return np.zeros((1, 14))

    with serving(policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        client.call("update_obs", observation)
        client.call("get_action")
    assert errors[0] < 30


def test_a_connection_that_mme_vla_has_left_open_is_closed(datasets, monkeypatch):
    monkeypatch.setattr(
        "robomme_data.evaluation.serving.protocols.mme_vla.MmeVlaProtocol.max_idle_seconds", 0
    )
    replay = Replay(datasets.robomme, None)
    _, inference = clients.mme_vla_messages(clients.first_request(*replay.start(1)))
    with serving(replay.policy, replay.buffer) as server, connected(server) as client:
        assert "actions" in client.ask(inference)
        with pytest.raises(RefusedError, match="without a message"):
            client.receive()
