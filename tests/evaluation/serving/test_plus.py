"""`plus_evaluation`, under a stand-in that is written from the facts of RoboMME-Plus's evaluator."""

import asyncio
import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from robomme_data import FrameSamp, HistoryBuffer, UsageError, plus_evaluation
from tests.evaluation.serving.replay import Replay, StatefulReplay, differences
from tests.evaluation.serving.test_stateful import Counter
from tests.fixtures.robomme_plus import PlusEpisode, write_plus
from tests.running import convert, run_python

ANSWER = {"simple_subgoal_online": "Pick the RED cube", "grounded_subgoal_online": "Pick the cube at <3, 4>"}


class PolicyStopError(Exception):
    pass


class PolicyUnavailableError(RuntimeError):
    pass


class Evaluation:
    """Its `args` are the episodes to play. Each has `reset()`, and `step(action)`, which ends with None."""

    def __init__(self, args):
        self.args = args

    async def run(self):
        results = []
        for number, environment in enumerate(self.args):
            result = {"task": "MoveCube", "episode": number, "status": "error", "success": False}
            results.append(result)
            try:
                self._play(environment)
                result.update(status="success", success=True)
            except PolicyStopError:
                result.update(status="fail")
            except Exception as error:
                result.update(error=str(error), fatal=isinstance(error, PolicyUnavailableError))
            self.end_episode(result)
        return results

    def _play(self, environment):
        step = environment.reset()
        self.start_episode(*step)
        while True:
            action = self.act(*step)
            assert action.shape == (8,)
            step = environment.step(action)
            if step is None:
                return
            self.observe(*step)


class Environment:
    """A recorded episode. After `first_trial` actions, its scene is reset for a second trial."""

    def __init__(self, episode, first_trial=None, notice=None):
        self._episode, self._first_trial, self._notice, self._actions = episode, first_trial, notice, 0
        self._info = {"task_goal": [episode.task], "trial_index": 1, **ANSWER}

    def reset(self):
        return self._episode.robomme(with_video=True), self._info

    def step(self, action):
        self._episode.take(action)
        self._actions += 1
        if self._actions == self._first_trial:
            self._episode.step = len(self._episode.video)
            self._info = self._info | {"trial_index": self._notice.get("trial_index", 1)}
            return self._episode.robomme(), self._info | self._notice
        return None if self._episode.is_over else (self._episode.robomme(), self._info)


@pytest.fixture(autouse=True)
def _checkout(tmp_path, monkeypatch):
    evaluator, script = ModuleType("evaluation"), ModuleType("__main__")
    evaluator.__file__ = str(tmp_path / "checkout/scripts/plus_eval/evaluation.py")
    script.__file__ = str(tmp_path / "checkout/scripts/plus_eval/mine.py")
    vars(evaluator).update(Evaluation=Evaluation, PolicyUnavailable=PolicyUnavailableError)
    monkeypatch.setitem(sys.modules, "evaluation", evaluator)
    monkeypatch.setitem(sys.modules, "__main__", script)


def run(policy, buffer, *environments, **options):
    evaluation_class = plus_evaluation(policy, buffer, log="log.jsonl", **options)
    results = asyncio.run(evaluation_class(environments).run())
    return results, [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]


def test_each_observation_is_added_once_and_the_answer_is_withheld(datasets):
    replay = Replay(
        datasets.robomme, FrameSamp(6), steps=13, columns=["observation.pose", "observation.depth.front"]
    )
    (result,), (record,) = run(StatefulReplay(replay), replay.buffer, Environment(*replay.start(1)))
    assert result == {"task": "MoveCube", "episode": 0, "status": "success", "success": True}
    assert (replay.observations, replay.calls) == (4 + 12, 3)
    assert (record["video_steps"], record["steps"], record["client"]) == (4, 12, result)
    assert plus_evaluation(replay.policy, replay.buffer).observation_options == {"include_front_depth": True}


def test_an_oracle_gets_the_subgoals_and_its_results_say_so(datasets):
    replay, labels = Replay(datasets.robomme, None, steps=3), []

    def oracle(sample):
        labels.append((sample.pop("label.simple_subgoal"), sample.pop("label.grounded_subgoal")))
        return replay.policy(sample)

    (result,), (record,) = run(oracle, replay.buffer, Environment(*replay.start(1)), oracle=True)
    assert labels == [("pick the red cube", "pick the cube at <3, 4>")]
    assert result["oracle"] is record["oracle"] is result["success"] is True


@pytest.mark.parametrize("notice", [{"trial_index": 2}, {"trial_reset": True}])
def test_a_second_trial_starts_again_from_the_video_without_the_old_chunk(datasets, notice):
    replay = Replay(datasets.robomme, FrameSamp(6), steps=9)
    environment = Environment(*replay.start(1), first_trial=3, notice=notice)
    (result,), (record,) = run(StatefulReplay(replay), replay.buffer, environment)
    assert result["success"]
    assert (replay.observations, record["steps"]) == ((4 + 3) + (4 + 8), 8)


def test_a_policy_that_was_trained_on_plus_gets_the_video_one_frame_earlier(tmp_path, out):
    write_plus(tmp_path / "plus", [PlusEpisode("VideoUnmask", "Watch.", [("static", 4)], [("pick", 10)])])
    convert(tmp_path / "plus", out, to="arrow")
    replay, seen = Replay(out, None), []
    (episode,) = replay.start(0)
    episode.video = range(1, 5)  # The evaluator's frames follow their actions, and the file's precede them.
    policy = Counter()
    policy.observe = seen.append
    run(policy, replay.buffer, Environment(episode))
    stream = replay.windows.stream()
    for step in range(1, 5):
        assert not differences(seen[step], {key: stream[step][key] for key in seen[step]})
    assert np.array_equal(seen[0]["observation.images.front"], stream[1]["observation.images.front"])


def test_errors_are_logged_and_only_wrong_settings_end_the_run(datasets):
    replay = Replay(datasets.robomme, FrameSamp(2), steps=8)
    outcomes = iter([PolicyStopError("done"), KeyError("weights"), np.zeros((1, 7))])

    def policy(sample):
        outcome = next(outcomes)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    environments = [Environment(*replay.start(1)) for _ in range(3)]
    results, records = run(policy, replay.buffer, *environments, None)
    assert [result.get("fatal") for result in results] == [None, False, True, False]
    assert [record["client"].get("success") for record in records] == [False, None, None, None]
    assert [str(record["error"])[:12] for record in records] == [
        "None",
        "KeyError: 'w",
        "actions must",
        "'NoneType' o",
    ]


def test_a_wrong_setup_is_explained(datasets, monkeypatch):
    buffer = HistoryBuffer(None, 20)
    with pytest.raises(UsageError, match=r"plays action, not action\.pose"):
        plus_evaluation(Counter(), Replay(datasets.robomme, None, action_columns=["action.pose"]).buffer)
    sys.modules["__main__"].__file__ = "/elsewhere/mine.py"
    with pytest.raises(UsageError, match=r"/elsewhere/mine\.py is outside .*checkout"):
        run(Counter(), buffer)
    monkeypatch.setitem(sys.modules, "evaluation", None)
    with pytest.raises(UsageError, match=r"cannot import.*scripts/plus_eval"):
        plus_evaluation(Counter(), buffer)


@pytest.mark.slow
def test_it_needs_no_extra():
    run_python("import sys; from robomme_data import plus_evaluation; assert 'msgpack' not in sys.modules")
