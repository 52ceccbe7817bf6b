import pytest

from robomme_data import DataError, compare
from tests.comparison.files import challenge, mme_vla, rmbench, robodojo, summary, table, write


def test_the_challenge_by_task_suite_and_difficulty(tmp_path):
    challenge(tmp_path, BinFill="110t", StopCube="10e1", MoveCube="0001")
    result = compare({"run": tmp_path})
    rows = result.summary.set_index("task")
    assert rows.success.to_dict() == pytest.approx(
        {"BinFill": 0.5, "StopCube": 0.5, "MoveCube": 0.25, "mean": 5 / 12}
    )
    assert rows.errors.tolist() == [0, 1, 0, 1]
    assert result.suites.set_index("suite").success.to_dict() == {"Counting": 0.5, "Imitation": 0.25}
    levels = result.difficulties.query("task == 'mean'").set_index("difficulty").success
    assert levels.to_dict() == pytest.approx({"easy": 0.5, "medium": 0, "hard": 2 / 3})
    assert "1 of 12 episodes ended in an infrastructure error, in StopCube" in result.notices[0]


def test_totals_count_only_where_the_episodes_are_missing(tmp_path):
    totals = write(
        tmp_path / "metrics.json", {"per_task": {"BinFill": {"success_count": 3, "num_episodes": 10}}}
    )
    rows, notices = summary(tmp_path)
    assert (rows.success["BinFill"], rows.episodes["BinFill"], "only totals" in notices) == (0.3, 10, True)
    challenge(tmp_path, finished=False, BinFill="11")
    for path in (tmp_path, totals):
        rows, notices = summary(path)
        assert (rows.success["BinFill"], rows.finished.any()) == (1, False)
        assert "BinFill (2 of 4 episodes)" in notices


def test_mme_vla_averages_checkpoints_and_seeds_but_not_an_oracle(tmp_path):
    for folder, text in {
        "ckpt1/seed0": "1100",
        "ckpt1/seed7": "1000",
        "ckpt2/seed0": "1110",
        "ckpt2/seed0/oracle": "1111",
    }.items():
        mme_vla(tmp_path / "mine" / folder, BinFill=text)
    mme_vla(tmp_path / "mine/ckpt2/seed7", finished=False, BinFill="e")
    rows, notices = summary(tmp_path)
    found = rows.loc["BinFill", ["run", "seeds", "episodes", "success"]].to_numpy().tolist()
    assert found == [["run/no subgoals", 3, 4, 0.5], ["run/oracle", 1, 4, 1]]
    assert "left out: BinFill ckpt2 seed7 (1 of 50 episodes)" in notices


def test_tasks_that_mme_vla_excluded_are_told_by_their_videos(tmp_path):
    mme_vla(tmp_path, BinFill="10" * 25, StopCube="0" * 50)
    rows, notices = summary(tmp_path)
    assert (rows.success["mean"], "exclude_tasks" in notices) == (0.25, True)
    write(tmp_path / "videos/BinFill_ep1_error_put one cube_easy.mp4", "")
    rows, notices = summary(tmp_path)
    assert (rows.success["mean"], rows.errors["mean"], "left out" in notices) == (0.5, 1, True)


def test_rmbench_keeps_policies_apart_and_takes_the_last_whole_attempt(tmp_path):
    rmbench(tmp_path, "0000")
    rmbench(tmp_path, "1110", day=2)
    rmbench(tmp_path, "1", day=3, finished=False)
    rmbench(tmp_path, "1000", day=4, seed=1)
    rmbench(tmp_path, "0000", policy="dp")
    rows, notices = summary(tmp_path)
    assert rows.loc["swap_T", ["run", "seeds", "success"]].to_numpy().tolist() == [
        ["run/dp", 1, 0],
        ["run/pi05", 2, 0.5],
    ]
    assert "only the latest" in notices


@pytest.mark.parametrize("line", ["0.35", "Success Rate: 0.35\n\nReward: 0.9\n"])
def test_a_bare_rate_stands_for_100_episodes(tmp_path, line):
    path = tmp_path / "swap_T/pi05/demo_clean/last/2026-03-01 10:00:00/_result.txt"
    rows, notices = summary(
        write(path, f"Timestamp: 2026-03-01 10:00:00\n\nInstruction Type: seen\n\n{line}")
    )
    assert (rows.success["swap_T"], rows.episodes["swap_T"], "assumed" in notices) == (0.35, 100, True)


def test_robodojo_as_its_leaderboard_has_it(tmp_path):
    robodojo(tmp_path, 10)
    robodojo(tmp_path, 20, seed=1)
    robodojo(tmp_path, 5, "cover_blocks")
    robodojo(tmp_path, 25, "push_T", episodes=25)
    assert "push_T (25 of 50 episodes)" in summary(tmp_path)[1]
    robodojo(tmp_path, 15, "push_T_random", episodes=25)
    result = compare({"run": tmp_path})
    rows = result.summary.set_index("task")
    assert rows.success.to_dict() == pytest.approx(
        {"push_T": 0.8, "cover_blocks": 0.1, "swap_T": 0.3, "mean": 0.4}
    )
    assert rows.score["swap_T"] == 65
    assert rows.finished.all()
    assert result.suites.success.tolist() == pytest.approx([0.8, 0.2, 0.5])


def test_namesakes_in_two_benchmarks_are_not_compared(tmp_path):
    assert compare({"a": robodojo(tmp_path, 10), "b": rmbench(tmp_path, "10")}).differences.empty


def test_what_vla_eval_writes_pairs_with_the_challenge(tmp_path):
    collector = pytest.importorskip("vla_eval.results.collector").ResultCollector(
        "RoboMME", metric_keys={"success": "mean"}
    )
    for number, success in enumerate([True, True, True, False]):
        reason = {} if success else {"failure_reason": "timeout"}
        collector.record("BinFill", {"episode_id": number, "metrics": {"success": success}, **reason})
    write(tmp_path / "a/RoboMME_aggregate.json", collector.to_json({"max_steps": 1300}))
    write(
        tmp_path / "a/episodes/BinFill_0.jsonl", '{"step": 0, "success": false}\n{"step": 1, "success": true}'
    )
    result = compare({"a": tmp_path / "a", "b": challenge(tmp_path / "b", BinFill="1000")})
    assert result.summary.success[0] == collector.get_benchmark_result()["mean_success"] == 0.75
    assert (result.summary.errors[0], result.differences.pairs[0]) == (1, 4)
    assert "The evaluations differ in max_steps: 1300 in a, 1500 in b." in result.notices


def test_a_scene_that_vla_eval_repeats_is_not_another_episode(tmp_path):
    episodes = [{"episode_id": i, "seed": i % 4, "metrics": {"success": i % 2 == 0}} for i in range(12)]
    content = {"benchmark": "RoboTwin", "partial": True, "tasks": [{"task": "a", "episodes": episodes}]}
    rows, notices = summary(write(tmp_path / "renamed.json", content))
    assert rows.low["a"] == pytest.approx(summary(table(tmp_path / "once.csv", a="1010"))[0].low["a"])
    assert "repeats of a scene" in notices
    assert not rows.finished.any()


def test_lerobot_by_task_and_by_episode(tmp_path):
    batches = [("BinFill", 0, [True, False]), ("BinFill", 2, [True, True]), ("libero_10", 3, [False])]
    tasks = [
        {"task_group": group, "task_id": number, "metrics": {"successes": each}}
        for group, number, each in batches
    ]
    rows, notices = summary(
        write(tmp_path / "eval_info.json", {"per_task": tasks, "overall": {"pc_success": 60.0}})
    )
    assert rows.success.to_dict() == {"BinFill": 0.75, "libero_10/3": 0, "mean": 0.375}
    assert "video demonstration" in notices
    old = write(
        tmp_path / "eval_info.json", {"per_episode": [{"success": i < 1, "seed": i} for i in range(4)]}
    )
    assert compare({"a": old, "b": old}).differences.pairs[0] == 4


def test_our_table_with_training_seeds_errors_and_a_ladder(tmp_path):
    lines = [
        "task,train_seed,seed,difficulty,score,error",
        "1,5,Hard,100,",
        "1,6,easy,,lost",
        "2,5.0,hard,100,0.03",
        "2,6,easy,100,no",
    ]
    path = write(tmp_path / "a.csv", "\nrecall_order_after_cleanup,".join(lines))
    result = compare({"run": path})
    row = result.summary.iloc[0]
    assert (row.seeds, row.episodes, row.success, row.errors, row.score) == (2, 2, 0.75, 1, 75)
    assert row.chance == pytest.approx(1 / 6)
    assert result.difficulties.query("task == 'mean'").success.tolist() == [0.5, 1]


def test_a_task_is_the_same_in_any_letter_case(tmp_path):
    rows, _ = summary(write(tmp_path / "a.csv", "task,success\nmine,1\nMine,0\n"))
    assert rows.success.to_dict() == {"mine": 0.5, "mean": 0.5}


def test_scores_of_different_scales_share_no_mean(tmp_path):
    rows, notices = summary(write(tmp_path / "a.csv", "task,success,score\na,1,0.5\nb,1,50\n"))
    assert (rows.score.dropna().to_dict(), "different scales" in notices) == ({"a": 0.5, "b": 50}, True)


def test_a_folder_may_hold_other_files_and_a_loop(tmp_path):
    table(tmp_path / "a.csv", a="10")
    write(tmp_path / "config.json", {"optimizer": {"rate": 1}})
    write(tmp_path / "loss.csv", "step,loss\n1,2\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    rows, notices = summary(tmp_path)
    assert (rows.seeds["a"], "no results in config.json, loss.csv" in notices) == (1, True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("progress.json", '{\n"BinFill": {"0": tr', "progress.json: not valid JSON"),
        ("progress.json", {"BinFill": {"0": 0.5}}, "BinFill.0"),
        ("progress.json", {"completed": {}}, "holds no episode"),
        ("log.json", {"success_rate": {"BinFill": 35}}, "success_rate.BinFill: .*found 35"),
        ("log.json", {"success_rate": {"BinFill": 0.333}}, "no success rate over 50 episodes"),
        ("metrics.json", {"per_task": {"a": {"success_count": 3, "num_episodes": 2}}}, "more successes"),
        ("_result.json", {"details": {"0": {"success": True, "score": 100}}}, "details.0.score"),
        ("eval_log.txt", "Eval log for a | b | c | d\nresult=Maybe\n", "line 2"),
        ("a.csv", "task,score\na,3\n", "line 2: has a score, but"),
        ("a.csv", "seed,task,success\n1,mean,1\n", "a task named mean"),
        ("recording.sqlite", "", "vla-eval export"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, message):
    write(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        summary(tmp_path)
