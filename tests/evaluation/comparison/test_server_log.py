"""The logs here are written by the real server, for a client that behaves as RMBench's evaluator does.

An episode is spelled `1` (success), `0` (failure), `b` (error before the first action), `a` (error after it)
or `k` (the evaluator is killed).
"""

import json
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from robomme_data import DataError, FrameSamp, HistoryBuffer, compare, rmbench_functions
from tests.evaluation.comparison.files import cells, rmbench, summary, table, write
from tests.evaluation.serving.clients import RefusedError, connected, msgpack_numpy_array
from tests.evaluation.serving.replay import XPOLICYLAB_PARTS, serving

FRAME = np.zeros((8, 8, 3), np.uint8)


def policy(sample):
    if sample["task"] == "break":
        raise RuntimeError("out of memory")
    return np.zeros((1, 14))


def server(log, history=None, fps=15, **options):
    return serving(policy, HistoryBuffer(history, fps), log=log, **options)


def timestamp(day):
    return f"2026-03-0{day}_10-00-00_000000"


def play(running, text, task="swap_T", day=1, first_seed=100_000, worker=None, name=None):
    name = name or f"robotwin-{task}-mine-{timestamp(day)}"
    ids = {"evaluation_id": name if worker is None else f"{name}-worker{worker}"}
    with connected(running, msgpack_numpy_array) as client:
        for seed, letter in enumerate(text, first_seed):
            client.xpolicylab("prepare_case", task_name=task, seed=seed, **ids)
            client.xpolicylab("reset", **ids)
            with suppress(RefusedError):
                for step in range(2):
                    state = dict(
                        zip(XPOLICYLAB_PARTS, np.split(np.full(14, step / 9), [6, 7, 13]), strict=True)
                    )
                    instruction = "break" if (letter, step) in (("b", 0), ("a", 1)) else "swap"
                    content = {"vision": {"cam_head": {"color": FRAME}}, "state": state}
                    client.call("update_obs", content | {"instruction": instruction}, **ids)
                    client.call("get_action", **ids)
            if letter != "k":
                client.xpolicylab("trial_end", task_name=task, seed=seed, success=letter == "1", **ids)


def logged(log, text, **options):
    with server(log) as running:
        play(running, text, **options)
    return log


def result_file(root, rate, day=1, checkpoint="last", config="demo_clean", videos=0):
    folder = root / "eval_result/swap_T/mine" / config / checkpoint / timestamp(day)
    for number in range(videos):
        write(folder / f"episode{number}.mp4", "")
    return write(folder / "_result.txt", f"Timestamp: {timestamp(day)}\n\nInstruction Type: unseen\n\n{rate}")


def play_in_process(log, text, task="swap_T"):
    get_model, play_chunk, reset = rmbench_functions(policy, HistoryBuffer(None, 15), log=log)
    model = get_model({})
    observation = {"observation": {"head_camera": {"rgb": FRAME}}, "joint_action": {"vector": np.zeros(14)}}
    for letter in text:
        environment = SimpleNamespace(take_action_cnt=0, step_lim=0, eval_success=letter == "1")
        environment.get_instruction, environment.take_action = lambda: "swap", lambda action: None
        if task:  # Without it, the record is as in the first release.
            environment.task_name = task
        reset(model)
        play_chunk(environment, model, observation)
    return log


def figures(path, **options):
    rows = compare({"run": path}, **options).summary.query("task != 'mean'")
    return cells(rows, "run", "success", "episodes", "seeds", "errors", "finished")


def test_two_runs_are_paired_by_scene_seed_despite_errors_and_a_skipped_seed(tmp_path):
    ours = logged(tmp_path / "ours/run.log", "1b11111a1")
    theirs = logged(tmp_path / "theirs.jsonl", "01000001")
    result = compare({"ours": ours.parent, "theirs": theirs}, episodes=8)
    rows = result.summary.query("task == 'swap_T'")
    assert cells(rows, "success", "episodes", "errors", "finished") == [
        [7 / 8, 8, 1, True],
        [0.25, 8, 0, True],
    ]
    assert cells(result.differences, "difference", "pairs", "test", "p_value")[0] == [
        1,
        6,
        "McNemar",
        2 / 2**6,
    ]
    assert "left out: swap_T 100001" in "\n".join(result.notices)


def test_the_workers_of_a_batch_are_one_evaluation_that_counts_every_error(tmp_path):
    with server(tmp_path / "log.jsonl") as running:
        play(running, "1b", worker=0)
        play(running, "10", worker=1, first_seed=100_002)
    result_file(tmp_path, 0.5, videos=4)
    assert figures(tmp_path) == [["run", 0.5, 4, 1, 1, True]]
    assert not any("_result.txt" in notice for notice in compare({"run": tmp_path}).notices)


def test_a_killed_evaluator_and_a_cut_line_leave_the_task_unfinished(tmp_path):
    log = logged(tmp_path / "log.jsonl", "101k")
    assert figures(log, episodes=3) == [["run", 2 / 3, 3, 1, 0, False]]
    assert "has no outcome for 1 episode" in summary(log)[1]

    lines = log.read_text().splitlines()
    # The first release appended its next record directly to a line that was cut off.
    for ending in (
        lines[3][:9],
        lines[3][:-9],
        f"{lines[3][:-9]}\n{lines[0]}\n",
        f"{lines[3][:-9]}{lines[0]}",
    ):
        write(log, "\n".join([*lines[:3], ending]))
        assert figures(log, episodes=3) == [["run", 0.5, 2, 1, 0, False]]
        assert "line 4 is cut off" in summary(log)[1]

    for edited in ("Killed", lines[2][:-1] + ",}", lines[2].replace('"episode",', '"Episode",')):
        write(log, "\n".join([*lines[:2], edited]))
        with pytest.raises(DataError, match=r"line 3"):
            summary(log)


def test_an_outcome_that_arrives_after_a_restart_belongs_to_its_episode(tmp_path):
    log = logged(tmp_path / "log.jsonl", "1k")
    with server(log) as running, connected(running, msgpack_numpy_array) as client:
        name = f"robotwin-swap_T-mine-{timestamp(1)}"
        client.xpolicylab("trial_end", task_name="swap_T", seed=100_001, success=False, evaluation_id=name)
    assert figures(log, episodes=2) == [["run", 0.5, 2, 1, 1, True]]


@pytest.mark.parametrize("name", [None, "my-own-id"])
def test_a_rerun_may_be_another_checkpoint_so_the_user_must_say(tmp_path, name):
    with server(tmp_path / "log.jsonl") as running:
        for day, text in enumerate(["00", "10", "1"], 1):
            play(running, text, day=day, name=name)
    with pytest.raises(DataError, match=r"from line 2: .*from line 4.*--files attempts"):
        figures(tmp_path, episodes=2)
    assert figures(tmp_path, episodes=2, files="attempts") == [["run", 0.5, 2, 1, 0, True]]
    assert figures(tmp_path, episodes=2, files="seeds") == [["run", 0.25, 2, 2, 0, True]]


def test_the_evaluators_folders_tell_checkpoints_from_attempts(tmp_path):
    with server(tmp_path / "log.jsonl") as running:
        for day, (text, checkpoint) in enumerate([("00", "early"), ("11", "late"), ("10", "early")], 1):
            play(running, text, day=day)
            result_file(tmp_path, text.count("1") / 2, day, checkpoint)
    result = compare({"run": [tmp_path / "log.jsonl", tmp_path / "eval_result"]})
    assert cells(result.summary, "run", "success", "finished")[::2] == [
        ["run/early", 0.5, True],
        ["run/late", 1, True],
    ]
    assert result.differences.pairs[0] == 2


@pytest.mark.parametrize(("text", "rate", "videos"), [("10", 1.0, 0), ("10", 0.5, 4), ("00k", 0.0, 0)])
@pytest.mark.parametrize("name", [None, "my-own-id"])
def test_a_contradiction_with_the_result_beside_the_log_is_refused(tmp_path, text, rate, videos, name):
    log = logged(result_file(tmp_path, rate, videos=videos).with_name("log.jsonl"), text, name=name)
    with pytest.raises(DataError, match=r"episodes succeeded.*contradicts .*_result\.txt"):
        summary(log)


def test_the_evaluators_seeds_are_seeds_and_its_tasks_may_have_their_own_buffers(tmp_path):
    log = tmp_path / "log.jsonl"
    for history, outcomes in ((FrameSamp(2), ("11", "10")), (None, ("00", "10"))):
        for task, fps in (("swap_T", 15), ("battery_try", 30)):
            with server(log, history, fps) as running:
                play(running, outcomes[0], task)
                play(running, outcomes[1], task, day=2, first_seed=200_000)
    assert figures(log, episodes=2) == [
        *[[f"run/{FrameSamp(2)!r}", 0.75, 2, 2, 0, True]] * 2,
        *[["run/no history", 0.25, 2, 2, 0, True]] * 2,
    ]


def test_other_buffers_and_oracles_are_other_runs(tmp_path):
    log = logged(tmp_path / "a/log.jsonl", "0")
    with server(log, fps=30) as running:
        play(running, "1", day=2)
    assert sorted((name[:11], success) for name, success, *_ in figures(log)) == [
        ("run/buffer ", 0),
        ("run/buffer ", 1),
    ]

    with server(tmp_path / "b/log.jsonl", oracle=True) as running:
        play(running, "1")
    table(tmp_path / "b/honest.csv", battery_try="0")
    assert [row[:2] for row in figures(tmp_path / "b")] == [["run/no subgoals", 0], ["run/oracle", 1]]


def test_a_log_without_outcomes_is_refused_alone_and_skipped_in_a_folder(tmp_path):
    log = logged(tmp_path / "log.jsonl", "10")
    # The first release kept only these two facts of an XPolicyLab client.
    records = [json.loads(line) for line in log.read_text().splitlines()]
    write(log, "\n".join(json.dumps(r | {"client": {"trial_id": "a", "env_idx": 0}}) for r in records))
    with pytest.raises(DataError, match="no outcome of an RMBench episode"):
        summary(log)
    result_file(tmp_path, 0.5, videos=2)
    assert figures(tmp_path) == [["run", 0.5, 2, 1, 0, True]]


@pytest.mark.parametrize("task", ["swap_T", None])
def test_the_log_of_rmbench_functions_gets_its_scenes_from_the_evaluators_log(tmp_path, task):
    log = play_in_process(tmp_path / "swap_T.jsonl", "110", task)
    assert summary(log, episodes=3)[0].success["swap_T"] == 2 / 3
    assert not compare({"a": log, "b": log}).differences.paired[0]

    rmbench(tmp_path / "eval_result", "110")
    assert figures(tmp_path) == [["run", 2 / 3, 3, 1, 0, True]]
    assert compare({"a": tmp_path, "b": tmp_path}).differences.pairs[0] == 3

    play_in_process(log, "000", task)
    with pytest.raises(DataError, match="--files attempts"):
        summary(log)
    assert figures(log, episodes=3, files="attempts") == [["run", 0, 3, 1, 0, True]]


def test_the_evaluators_log_must_have_the_same_outcomes(tmp_path):
    play_in_process(tmp_path / "log.jsonl", "110")
    rmbench(tmp_path / "eval_result", "101")
    with pytest.raises(DataError, match=r"contradicts .*eval_log\.txt"):
        summary(tmp_path)


def test_seeds_that_draw_four_scenes_count_as_four(tmp_path):
    def compare_runs(task, count, **options):
        runs = {name: table(tmp_path / f"{name}.csv", **{task: name * count}) for name in "10"}
        return compare(runs, **options)

    copies, four = compare_runs("put_back_block", 100), compare_runs("swap_T", 4)
    assert copies.summary.low[0] == pytest.approx(four.summary.low[0])
    assert copies.differences.low[0] == pytest.approx(four.differences.low[0])
    assert copies.differences.p_value[0] >= four.differences.p_value[0] == 0.125
    assert copies.summary.p_chance[0] == pytest.approx(0.25**4)
    assert "put_back_block (4 scenes)" in copies.notices[0]

    spec = write(tmp_path / "spec.toml", 'name = "mine"\ndistinct_scenes = 4')
    assert compare_runs("mine", 100, task_spec=spec).summary.low[0] == pytest.approx(four.summary.low[0])
    rows = [f"put_back_block,{seed},1,demo_randomized" for seed in range(100)]
    randomized = write(tmp_path / "a.csv", "\n".join(["task,seed,success,task_config", *rows]))
    assert summary(randomized)[0].low["put_back_block"] > 0.96
