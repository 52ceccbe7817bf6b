import json

import pytest

from robomme_data import DataError, compare
from tests.evaluation.comparison.files import (
    bare_rate,
    cells,
    challenge,
    mme_vla,
    rmbench,
    robodojo,
    summary,
    table,
    write,
)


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


def test_an_episode_that_the_split_lacks_gets_no_difficulty(tmp_path):
    challenge(tmp_path, BinFill="1" * 54)
    counts = compare({"run": tmp_path}).difficulties.query("task == 'BinFill'").episodes
    assert counts.tolist() == [26, 12, 12]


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


def test_mme_vla_averages_seeds_but_not_checkpoints_or_an_oracle(tmp_path):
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
    assert found == [
        ["run/no subgoals/ckpt1", 2, 4, 0.375],
        ["run/no subgoals/ckpt2", 1, 4, 0.75],
        ["run/oracle", 1, 4, 1],
    ]
    assert "left out: BinFill seed7 (1 of 50 episodes)" in notices


def test_tasks_that_mme_vla_excluded_are_told_by_their_videos(tmp_path):
    mme_vla(tmp_path, BinFill="10" * 25, StopCube="0" * 50)
    with pytest.raises(DataError, match=r"only failures in StopCube.*--zero-tasks"):
        summary(tmp_path)
    assert summary(tmp_path, zero_tasks="failed")[0].success["mean"] == 0.25
    assert summary(tmp_path, zero_tasks="excluded")[0].success["mean"] == 0.5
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


TIME = "2026-01-02_03-04-05_000006"


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("{}/pi05/demo_clean/last/" + TIME, "_result.txt"),
        ("{}/pi05/demo_clean/run1/30000/" + TIME, "_result.txt"),
        ("copy/{}/demo_policy/demo_clean/demo_clean/30000/" + TIME, "_result.txt"),
        ("eval_result/{}/pi05/my_config/run1/30000/" + TIME, "_result.txt"),
        ("{}/pi05/my_config/last/" + TIME, "_result.txt"),
        ("{}/" + TIME, "_result.txt"),
        ("{}", "_result_clean.txt"),
    ],
)
def test_the_task_of_a_bare_rate_is_found_at_any_depth(tmp_path, folder, name):
    for task, rate in {"lift_pot": 0.9, "open_laptop": 0.1}.items():
        bare_rate(tmp_path / folder.format(task), rate, name=name)
    rows = compare({"run": tmp_path}).summary
    assert cells(rows, "run", "task", "seeds", "success")[:2] == [
        ["run", "lift_pot", 1, 0.9],
        ["run", "open_laptop", 1, 0.1],
    ]


def test_bare_rates_whose_task_is_unknown_are_not_joined(tmp_path):
    bare_rate(tmp_path / "a/demo_clean/lift_pot" / TIME, 0.5)
    with pytest.raises(DataError, match="which of them is the task"):
        summary(tmp_path / "a")
    loose = [bare_rate(tmp_path / "b" / f"2026-01-0{day}", 0.5) for day in (1, 2)]
    for paths in (tmp_path / "b", loose):
        with pytest.raises(DataError, match="Nothing in them tells"):
            summary(paths, episodes=10)


def test_a_bare_rate_is_counted_by_its_videos(tmp_path):
    runs = {name: tmp_path / name for name in "xy"}
    bare_rate(runs["x"] / "lift_pot", 0.8, videos=10)
    bare_rate(runs["y"] / "lift_pot", 0.6, videos=10)
    result = compare(runs)
    assert result.summary.episodes.tolist() == [10] * 4
    assert result.differences.p_value[0] == pytest.approx(0.628, abs=1e-3)


@pytest.mark.parametrize(("rate", "count"), [(58 / 97, 97), (1 / 3, 3)])
def test_a_bare_rate_has_no_interval_until_a_count_fits_it(tmp_path, rate, count):
    bare_rate(tmp_path / "put_back_block", rate, videos=2)
    for episodes in (None, 100):
        row = summary(tmp_path, episodes=episodes)[0].loc["put_back_block"]
        assert row.success == rate
        assert row[["episodes", "low", "high", "p_chance"]].isna().all()
    row = summary(tmp_path, episodes=count)[0].loc["put_back_block"]
    assert (row.success, row.episodes) == (rate, count)
    assert row.low < rate < row.high


def test_the_rates_of_mme_vla_are_not_taken_for_50_episodes(tmp_path):
    write(tmp_path / "log.json", {"success_rate": {"BinFill": 0.5}})
    assert summary(tmp_path)[0].episodes.isna().all()
    for number in range(4):
        write(tmp_path / f"videos/BinFill_ep{number}_fail_put one cube_easy.mp4", "")
    assert summary(tmp_path)[0].episodes["BinFill"] == 4


def test_a_rerun_in_the_new_format_replaces_earlier_attempts(tmp_path):
    attempts = rmbench(tmp_path, "0000", day=2).parents[1]
    bare_rate(attempts / "2026-03-02_09-00-00_000001", 0.25)
    assert summary(tmp_path)[0].success["swap_T"] == 0
    bare_rate(attempts / "2026-03-02_11-00-00_000001", 0.75)
    rows, notices = summary(tmp_path)
    assert (rows.success["swap_T"], rows.seeds["swap_T"], "only the latest" in notices) == (0.75, 1, True)
    assert cells(summary(tmp_path, files="seeds", episodes=4)[0], "success", "seeds")[0] == [1 / 3, 3]


def test_a_log_may_have_more_fields(tmp_path):
    log = rmbench(tmp_path, "1101")
    log.write_text(log.read_text().replace("Success\n", "Success, max reward: 1.0\n"))
    assert cells(summary(tmp_path)[0], "success", "episodes")[0] == [0.75, 4]


def test_a_log_that_disagrees_with_its_rate_is_refused(tmp_path):
    bare_rate(rmbench(tmp_path, "1101").parent, 0.5)
    with pytest.raises(DataError, match=r"give 75.0%, and the _result.txt beside it says 50.0%"):
        summary(tmp_path)


def plus_results(task, statuses, benchmark="robomme_plus", dataset="test"):
    fields = {"schema_version": 1, "benchmark": benchmark, "dataset": dataset, "method": "mine", "task": task}
    return [
        {
            **fields,
            "episode": number,
            "status": status,
            "success": status == "success",
            "max_steps": 900 + number,
        }
        for number, status in enumerate(statuses)
    ]


def plus_summary(folder, results, requested):
    per_task = {result["task"]: {"requested": requested} for result in results}
    content = {"schema_version": 1, "benchmark": "robomme_plus", "requested": requested, "per_task": per_task}
    return write(folder / "summary.json", {**content, "completed": len(results), "results": results})


ONLY_EASY = ["success"] * 10 + ["fail"] * 15 + ["timeout"] * 24 + ["error"]


@pytest.mark.parametrize("form", ["batch", "episodes", "comparison"])
def test_robomme_plus_has_its_own_difficulties(tmp_path, form):
    results = plus_results("InsertPeg", ONLY_EASY) + plus_results("MoveCube", ONLY_EASY)
    if form == "comparison":
        rows = [
            {
                "run": each["task"],
                **{key: each[key] for key in ("method", "task", "episode", "status", "success")},
            }
            | {"control_steps": 9, "run_requested": 50, "run_pending": 0}
            for each in results
        ]
        write(tmp_path / "comparison.json", rows)
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        write(tmp_path / "comparison.csv", "\n".join(lines))
    else:
        for each in results:
            write(tmp_path / each["task"] / f"{each['task']}_ep{each['episode']}/result.json", each)
    if form == "batch":
        plus_summary(tmp_path, results, 50)
        plus_summary(tmp_path / "InsertPeg", results[:50], 50)
    result = compare({"run": tmp_path})
    assert cells(result.summary, "success", "episodes", "seeds", "errors")[:2] == [[0.2, 50, 1, 1]] * 2
    assert result.summary.chance[:2].tolist() == [1 / 16, 19 / 45]  # RoboMME has 1/12 and 1/3.
    assert cells(
        result.difficulties.query("task != 'mean'"), "task", "difficulty", "episodes", "success"
    ) == [
        ["InsertPeg", "easy", 10, 1],
        ["InsertPeg", "medium", 15, 0],
        ["InsertPeg", "hard", 25, 0],
    ]


def test_plus_is_not_compared_with_the_original_and_leaves_out_what_was_interrupted(tmp_path):
    results = plus_results("BinFill", ["success", "fail", "error"])
    results[2]["interrupted"] = True
    result = compare(
        {"a": plus_summary(tmp_path, results, 4), "b": challenge(tmp_path / "b", BinFill="1000")}
    )
    assert cells(result.summary, "success", "errors", "finished")[0] == [0.5, 0, False]
    assert result.differences.empty


def test_vla_eval_before_its_first_stable_release(tmp_path):
    episodes = [{"episode_id": f"lift_ep{i}", "success": i < 3} for i in (3, 0, 1, 2)]
    content = {"harness_version": "0.0.3", "tasks": [{"task": "lift", "episodes": episodes}]}
    path = write(tmp_path / "merged.json", {**content, "merge_info": {"shards_missing": [1]}})
    result = compare({"a": path, "b": path})
    assert cells(result.summary, "success", "finished")[0] == [0.75, False]
    assert result.differences.pairs[0] == 4


@pytest.mark.parametrize("fields", [{}, {"task": "BinFill", "episode": 0}])
def test_a_table_of_steps_beside_an_evaluators_file_is_not_a_result(tmp_path, fields):
    challenge(tmp_path, BinFill="1100")
    steps = [json.dumps({"step": step, "success": False, **fields}) for step in range(3)]
    write(tmp_path / "steps.jsonl", "\n".join(steps))
    rows, notices = summary(tmp_path)
    assert rows.success.to_dict() == {"BinFill": 0.5, "mean": 0.5}
    assert "no results in steps.jsonl" in notices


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


def test_a_robodojo_checkpoint_may_be_a_path(tmp_path):
    for step in (9, 10):
        folder = robodojo(tmp_path, step).parents[1]
        (folder.parent / "0_ckpt_name=run1").mkdir(exist_ok=True)
        folder.rename(folder.parent / f"0_ckpt_name=run1/{step},action_type=joint")
    rows = compare({"run": tmp_path}).summary.query("task == 'swap_T'")
    assert cells(rows, "run", "success") == [["run/run1/9", 0.18], ["run/run1/10", 0.2]]


def test_namesakes_in_two_benchmarks_are_not_compared(tmp_path):
    assert compare({"a": robodojo(tmp_path, 10), "b": rmbench(tmp_path, "10")}).differences.empty


@pytest.mark.newest
def test_what_vla_eval_writes_pairs_with_the_challenge(tmp_path):
    collector = pytest.importorskip("vla_eval.results.collector").ResultCollector(
        "RoboMME", metric_keys={"success": "mean"}
    )
    for number, success in enumerate([True, True, True, False]):
        reason = {} if success else {"failure_reason": "timeout"}
        collector.record("BinFill", {"episode_id": number, "metrics": {"success": success}, **reason})
    write(tmp_path / "a/RoboMME_aggregate.json", collector.to_json({"max_steps": 1500}))
    write(
        tmp_path / "a/episodes/BinFill_0.jsonl", '{"step": 0, "success": false}\n{"step": 1, "success": true}'
    )
    result = compare({"a": tmp_path / "a", "b": challenge(tmp_path / "b", BinFill="1000")})
    assert result.summary.success[0] == collector.get_benchmark_result()["mean_success"] == 0.75
    assert (result.summary.errors[0], result.differences.pairs[0]) == (1, 3)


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
    assert rows.episodes.isna().tolist() == [True, False, True]  # RoboMME's episodes may be repeats
    result = compare(
        {"a": tmp_path, "b": challenge(tmp_path / "b", BinFill="1000").rename(tmp_path / "b.txt")}
    )
    assert result.differences.untested[0] == "unlike demonstration"
    old = write(
        tmp_path / "eval_info.json", {"per_episode": [{"success": i < 1, "seed": i} for i in range(4)]}
    )
    assert compare({"a": old, "b": old}).differences.pairs[0] == 4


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
        ("_result.json", {"eval_time": 2, "details": {"0": {"success": True}}}, "2 episodes, and lists 1"),
        (
            "a_aggregate.json",
            {
                "benchmark": "a",
                "tasks": [
                    {
                        "task": "a",
                        "episodes": [
                            {"episode_id": 0, "metrics": {"success": True}, "failure_reason": "lost"}
                        ],
                    }
                ],
            },
            "is a success, and also has a failure_reason",
        ),
        ("metrics.json", {"per_task": {"a": {"success_count": 3, "num_episodes": 2}}}, "more successes"),
        ("_result.json", {"details": {"0": {"success": True, "score": 100}}}, "details.0.score"),
        ("eval_log.txt", "Eval log for a | b | c | d\nresult=Maybe\n", "line 2"),
        ("a.csv", "task,score\na,3\n", "line 2: has a score, but"),
        ("a.csv", "seed,task,success\n1,mean,1\n2,mean,1\n", "a task named mean"),
        ("recording.sqlite", "", "vla-eval export"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, message):
    write(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        summary(tmp_path)
