"""A stateful policy observes the stream of training on each protocol, and shares its state with nobody."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from robomme_data import (
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Recent,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
    load_analysis,
    load_windows,
    rmbench_functions,
)
from tests.evaluation.serving import clients
from tests.evaluation.serving.clients import RefusedError, connected, msgpack_numpy_array, vla_eval_array
from tests.evaluation.serving.replay import (
    Episode,
    Replay,
    RoboTwinEnvironment,
    StatefulReplay,
    differences,
    serving,
)
from tests.evaluation.serving.test_replay import play_rmbench, robomme_replay, robotwin_replay
from tests.running import run_command


class Counter:
    """A policy that stands still for two steps, and notes what it is told. It cannot fork."""

    def __init__(self):
        self.events = []

    def reset(self):
        self.events.append("reset")

    def observe(self, sample):
        self.events.append("video" if sample["is_video_demo"] else "step")

    def __call__(self, sample):
        self.events.append("call")
        return [sample["observation.state"]] * 2


def flag_the_state(sample):
    return sample | {"flagged": sample["observation.state"] + sample["is_first"] - sample["is_video_demo"]}


@pytest.mark.parametrize(
    ("history", "options"),
    [
        (None, {}),
        (FrameSamp(4), {"stride": 3, "features": "grid", "image_size": 32}),
        pytest.param(TokenDrop(80), {"stride": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_evaluators_of_robomme_give_the_stream(datasets, history, options):
    replay = robomme_replay(datasets, history, chunk=6, cameras=["front"], steps=20, **options)
    stride = options.get("stride", 1)
    with serving(StatefulReplay(replay), replay.buffer) as server, connected(server) as client:
        for play in (clients.play_challenge, clients.play_mme_vla):
            play(client, *replay.start(1))
            client.ask({"reset": True})
    assert (replay.observations, replay.calls) == (
        2 * (len(range(0, 4, stride)) + len(range(0, 19, stride))),
        8,
    )


def test_a_normalisation_and_a_transform_that_reads_the_flags(datasets):
    replay = Replay(datasets.robomme, None, chunk=4, steps=10)
    options = {"action_horizon": 4, "stride": 2, "transform": flag_the_state}
    replay.windows = load_windows(datasets.robomme, Recent(frames=2), **options).normalized()
    buffer = HistoryBuffer.from_json(
        replay.windows.buffer(transform=True).to_json(), transform=flag_the_state
    )
    with serving(StatefulReplay(replay), buffer) as server, connected(server) as client:
        clients.play_challenge(client, *replay.start(1))
    assert (replay.observations, replay.calls) == (2 + 5, 3)


def test_a_batch_of_xpolicylab_and_rmbench_give_each_episode_its_stream(datasets):
    replay = robotwin_replay(datasets, Recent(frames=2), steps=13, past_actions=True)
    replay.policy = StatefulReplay(replay)
    with serving(replay.policy, replay.buffer) as server, connected(server, msgpack_numpy_array) as client:
        episodes = replay.start(0, 1)
        episodes[0].last = 7
        clients.play_xpolicylab(client, *episodes)
    assert (replay.observations, replay.calls) == (7 + 12, 2 + 3)
    replay.observations = 0
    play_rmbench(replay)
    assert replay.observations == 2 * 12


def test_thinned_actions_need_a_stride_that_a_rollout_observes(datasets, monkeypatch):
    with pytest.raises(UsageError, match=r"stride=1 have steps in between\. Train with stride=3"):
        rmbench_functions(Counter(), robotwin_replay(datasets, None, action_fps=5).buffer)

    def take_three_steps(episode, action):
        episode.step += 3

    monkeypatch.setattr(Episode, "take", take_three_steps)
    replay = robotwin_replay(datasets, Recent(frames=2, stride=3), action_fps=5, stride=6, chunk=2)
    get_model, play, _ = rmbench_functions(StatefulReplay(replay), replay.buffer)
    model, environment = get_model({}), RoboTwinEnvironment(*replay.start(1))
    for _ in range(3):
        play(environment, model, environment.get_obs())
    assert (replay.observations, replay.calls) == (3, 3)


def test_a_chunk_that_ends_between_two_observed_steps_is_refused(datasets):
    replay = robomme_replay(datasets, None, stride=4, chunk=5)
    with (
        serving(StatefulReplay(replay), replay.buffer) as server,
        connected(server) as client,
        pytest.raises(RefusedError, match="stride=4, and its chunk ended after 5 actions"),
    ):
        clients.play_challenge(client, *replay.start(1))


def vla_eval_observation(row):
    images = {"agentview": row["observation.images.front"], "wrist": row["observation.images.wrist"]}
    return {"images": images, "states": row["observation.state"], "task_description": row["task"]}


def test_a_protocol_that_cannot_give_the_stream_is_refused(datasets):
    replay = Replay(datasets.robomme, None)
    (episode,) = replay.start(1)
    _, inference = clients.mme_vla_messages(clients.first_request(episode))
    with serving(Counter(), replay.buffer) as server:
        with connected(server) as client, pytest.raises(RefusedError, match=r"images\.wrist, which MME-VLA"):
            clients.play_mme_vla(client, episode)
        with connected(server, reset=False) as client:
            client.receive()
            with pytest.raises(RefusedError, match="a stateful policy needs every frame and the start"):
                client.ask(inference)
        with connected(server, vla_eval_array) as client:
            observation = vla_eval_observation(episode.row())
            video = {"video_history": [observation["images"]["agentview"]]}
            for extra, cause in (({}, "Set send_video_history"), (video, "sends no states of the video")):
                client.vla_eval("episode_start", 1, {"task": {"env_id": "VideoUnmask"}})
                with pytest.raises(RefusedError, match=cause):
                    client.vla_eval("observation", 2, observation | extra)


def test_a_repeated_message_is_not_observed_twice(datasets):
    policy, replay = Counter(), Replay(datasets.robomme, None)
    (episode,) = replay.start(1)
    with serving(policy, replay.buffer) as server:
        with connected(server) as client:
            for _ in range(2):
                client.ask(clients.first_request(episode))
            client.ask({"reset": True})
        assert policy.events == ["reset", *["video"] * 4, "step", "call"]
        policy.events.clear()
        with connected(server, vla_eval_array) as client:
            client.vla_eval("episode_start", 1, {"task": {}})
            for number, step in ((2, 4), (2, 4), (3, 5), (3, 5), (4, 6)):
                client.vla_eval("observation", number, vla_eval_observation(episode.row(step)))
    assert policy.events == ["reset", "step", "call", "step", "step", "call"]


def test_without_fork_a_second_episode_is_refused_until_the_first_has_ended(datasets):
    policy, replay = Counter(), robotwin_replay(datasets, None)
    first, second = (episode.xpolicylab() for episode in replay.start(0, 1))
    with (
        serving(policy, replay.buffer) as server,
        connected(server, msgpack_numpy_array) as one,
        connected(server, msgpack_numpy_array) as other,
    ):
        one.call("update_obs", first, message_id="same")
        one.call("update_obs", first, message_id="same")
        one.call("update_obs", first)
        with pytest.raises(RefusedError, match=r"another episode is using it.*fork\(\)"):
            other.call("update_obs", second, evaluation_id="other")
        assert len(one.call("get_action")) == 2
        one.xpolicylab("trial_end", success=True)
        other.call("update_obs", second, evaluation_id="other")
        other.xpolicylab("reset", evaluation_id="other")
        with pytest.raises(RefusedError, match="another episode is using it"):
            one.call("update_obs_batch", [first, second])
    assert policy.events == ["reset", "step", "call", "reset", "step", "reset", "step"]


def test_mme_vla_may_leave_its_last_connection_open(datasets):
    replay = Replay(datasets.robomme, None, cameras=["front"], chunk=2)
    (episode,) = replay.start(1)
    first = clients.mme_vla_messages(clients.first_request(episode))
    later = clients.mme_vla_messages(clients.next_request(episode, replay.windows.at(1, 4)["action"]))
    with serving(Counter(), replay.buffer) as server, connected(server) as old, connected(server) as new:
        for client in (old, new):
            for message in first:
                client.ask(message)
        old.ask(later[0])
        with pytest.raises(RefusedError, match="is lost: another client has started an episode"):
            old.ask(later[1])
        new.ask(later[0])
        assert len(new.ask(later[1])["actions"]) == 2


def test_a_fork_must_be_another_policy(datasets):
    policy, replay = Counter(), robotwin_replay(datasets, None)
    policy.fork = lambda: policy
    with (
        serving(policy, replay.buffer) as server,
        connected(server, msgpack_numpy_array) as client,
        pytest.raises(RefusedError, match="returned a policy that is in use"),
    ):
        client.call("update_obs_batch", [episode.xpolicylab() for episode in replay.start(0, 1)])


def test_an_episode_does_not_go_on_after_observe_has_failed(datasets):
    policy, replay = Counter(), robotwin_replay(datasets, None)
    policy.observe = lambda sample: 1 / 0
    get_model, play, reset_model = rmbench_functions(policy, replay.buffer)
    model, environment = get_model({}), RoboTwinEnvironment(*replay.start(0))
    with pytest.raises(ZeroDivisionError):
        play(environment, model, environment.get_obs())
    with pytest.raises(UsageError, match=r"is lost: an earlier step failed \(ZeroDivisionError"):
        play(environment, model, environment.get_obs())
    reset_model(model)
    with pytest.raises(ZeroDivisionError):
        play(environment, model, environment.get_obs())


@pytest.mark.parametrize(
    ("policy", "cause"), [(Counter, "is a class"), (Counter().__call__, "pass the object")]
)
def test_a_policy_whose_methods_would_be_missed_is_refused(policy, cause):
    with pytest.raises(UsageError, match=cause):
        rmbench_functions(policy, HistoryBuffer(None, 15))


def test_the_command_takes_an_object_and_the_stride_of_an_older_buffer(monkeypatch):
    served = []
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("robomme_data.evaluation.serving.serve.serve", lambda *both, **_: served.extend(both))
    Path("counting.py").write_text(f"from {__name__} import Counter\npolicy = Counter()\n")
    content = json.loads(HistoryBuffer(None, 20).to_json())
    Path("new.json").write_text(json.dumps(content))
    Path("old.json").write_text(json.dumps({key: content[key] for key in content if key != "stride"}))
    with pytest.raises(UsageError, match="--stride N"):
        rmbench_functions(Counter(), HistoryBuffer.from_json(Path("old.json").read_text()))
    run_command("serve", "counting:policy", "--buffer", "old.json", "--stride", "4")
    assert (type(served[0]), served[1].stride) == (Counter, 4)
    assert (
        "had stride=1"
        in run_command("serve", "counting:policy", "--buffer", "new.json", "--stride", "4", expect=2).stderr
    )


class Marker:
    """A policy that marks the labelled subtask starts, and checks each later sample against training."""

    def __init__(self, replay):
        self._replay = replay

    def __call__(self, sample):
        (episode,) = self._replay.running
        expected = self._replay.windows.at(episode.index, episode.step)
        is_start = episode.step in (6, 8)
        if not is_start:  # At a start, the policy has not marked the step yet.
            assert not differences(sample, {key: expected[key] for key in sample})
            self._replay.calls += 1
        return {"actions": expected["action"], "subtask_start": is_start}


def labelled_replay(robomme, history):
    return Replay(robomme.out / "VideoUnmask", history, labels=load_analysis(robomme.out), chunk=1, steps=9)


def test_a_returned_mark_is_the_start_of_that_step(robomme):
    replay = labelled_replay(robomme, SubtaskAnchored(3))
    with serving(Marker(replay), replay.buffer) as server, connected(server) as client:
        clients.play_challenge(client, *replay.start(1))
    assert (replay.calls, server.episodes[0]["subtask_starts"]) == (6, [6, 8])


def test_observe_can_mark_any_step_and_the_call_then_has_the_mark(robomme):
    class Marking(Counter):
        def observe(self, sample):
            self.events.append("step")
            return {"subtask_start": np.bool_(self.events.count("step") == 3)}

        def __call__(self, sample):
            self.events.append(sample["history.steps"].tolist())
            return [sample["observation.state"]]

    policy, replay = Marking(), labelled_replay(robomme, Keyframes(4))
    with serving(policy, replay.buffer) as server, connected(server) as client:
        client.ask(clients.first_request(*replay.start(1)))
    assert policy.events[-1] == [-1, 0, 2, 4]


@pytest.mark.parametrize(
    ("history", "result", "cause"),
    [
        (SubtaskAnchored(3), np.zeros((1, 8)), "needs the policy to mark where each subtask starts"),
        (SubtaskAnchored(3), {"action": np.zeros((1, 8))}, "dict without 'actions'"),
        (SubtaskAnchored(3), {"actions": np.zeros((1, 8)), "subtask_start": "no"}, "True or False"),
        (Keyframes(3), {"actions": np.zeros((1, 8)), "subtask_start": False}, "subtasks of the video"),
    ],
)
def test_a_policy_that_cannot_mark_is_refused(robomme, history, result, cause):
    replay = labelled_replay(robomme, history)
    with (
        serving(lambda sample: result, replay.buffer) as server,
        connected(server) as client,
        pytest.raises(RefusedError, match=cause),
    ):
        client.ask(clients.first_request(*replay.start(1)))
