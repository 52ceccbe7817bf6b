import json

import pytest

from robomme_data import DataError, UsageError
from robomme_data.tasks.spec import load_spec
from tests.running import NAME

CLEANED = ["half_in_bin", "all_in_bin"]
PADS = ["first_pad_correct", "second_pad_correct", "third_pad_correct"]
ROWS = [("red green blue", True, 100), ("red green blue", False, 15), ("blue red green", False, 30)]


@pytest.mark.parametrize(
    ("events", "score"),
    [
        ([], 0),
        (CLEANED[:1], 5),
        (CLEANED, 15),
        ([*CLEANED, "colored_block_moved", *PADS[:1]], 30),
        ([*CLEANED, *PADS[:2]], 60),
        ([*CLEANED, *PADS], 60),
        ([*CLEANED, *PADS, "at_rest"], 100),
        (["half_in_bin", "colored_block_moved", "all_in_bin", *PADS, "at_rest"], 5),
        ([*PADS, *CLEANED, "at_rest"], 0),
        ([*CLEANED, PADS[0], "wrong_color", *PADS[1:], "at_rest"], 30),
    ],
)
def test_the_ladder_and_its_endings(card, events, score):
    assert card.score(events) == score


def test_an_unknown_event_is_refused_even_after_an_ending(card):
    with pytest.raises(UsageError, match="unknown event 'done'; choose from: half_in_bin"):
        card.score(["wrong_color", "done"])


def test_the_guessing_baseline(card):
    (row,) = card.guessing().itertuples()
    assert (row.success_rate, round(row.mean_score, 1)) == (1 / 6, 31.7)
    assert round(row.score_std / 50**0.5, 1) == 4.4


def spec_with(tmp_path, scoring):
    (tmp_path / "task.toml").write_text(f'name = "mine"\n[scoring]\n{scoring}')
    return load_spec(tmp_path / "task.toml")


def test_the_baseline_follows_the_spec(tmp_path):
    scoring = spec_with(
        tmp_path,
        'ladder = [{score = 1, needs = ["a"]}, {score = 10, needs = ["d"]}]\n'
        'endings = [{on = ["miss"]}, {on = ["b", "c"], until = "a"}]\n'
        'guesser = {right = ["a", "b", "c", "d"], wrong = "miss"}',
    ).scoring
    assert scoring.guessing_odds() == pytest.approx({0: 3 / 4, 1: 5 / 24, 10: 1 / 24})


@pytest.mark.parametrize(
    ("scoring", "cause"),
    [
        ('ladder = [{score = 2, needs = ["a"]}, {score = 1, needs = ["b"]}]', "must rise"),
        ('ladder = [{score = 2, needs = ["a"]}]\nendings = [{on = ["b"], until = "typo"}]', "typo"),
    ],
)
def test_an_inconsistent_spec_is_refused(tmp_path, scoring, cause):
    with pytest.raises(DataError, match=f"task.toml: scoring: .*{cause}"):
        spec_with(tmp_path, scoring)


@pytest.fixture
def summary(card, tmp_path):
    def summarise(content, encoding="utf-8", **options):
        (tmp_path / "results.csv").write_bytes(content.encode(encoding))
        return card.results(tmp_path / "results.csv", **options).set_index("group")

    return summarise


def test_beating_chance_takes_14_of_50(summary):
    rows = [summary("success\n" + "1\n" * wins + "0\n" * (50 - wins)).loc["all"] for wins in (13, 14)]
    assert rows[0].p_value > 0.05 > rows[1].p_value
    assert (rows[1].success_low, rows[1].success_high) == pytest.approx((0.1623, 0.4249), abs=1e-4)


def test_confidence_sets_the_width_of_both_intervals(summary):
    wide, narrow = (
        summary("score\n" + "100\n15\n" * 10, confidence=level).loc["all"] for level in (0.95, 0.5)
    )
    assert (wide.score_low, wide.score_high) == pytest.approx((37.09, 77.91), abs=0.01)
    assert wide.score_low < narrow.score_low < 57.5
    assert wide.success_low < narrow.success_low < 0.5


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("cue_order,success,score\n" + "".join(f"{o},{s},{n}\n" for o, s, n in ROWS), "utf-8"),
        (
            "Résultats\r\n;;\r\nCue Order;Score;Success\r\nRGB;100,0;VRAI\r\nrgb;15,0;FAUX\r\nbrg;30;0\r\n;;",
            "cp1252",
        ),
        ("Score\n\ncue_order\tscore\n" + "".join(f'"{o.split()}"\t{n}\n' for o, _, n in ROWS), "utf-16"),
        (
            "sep=|\ncue-order|SCORE\n" + "".join(f"{o.replace(' ', '_')}|{n}\n" for o, _, n in ROWS),
            "utf-8-sig",
        ),
        ("\n".join(json.dumps({"cue_order": o.split(), "score": n}) for o, _, n in ROWS), "utf-8"),
        (json.dumps([{"cue_order": o, "success": s, "score": n} for o, s, n in ROWS], indent=1), "utf-8"),
        (
            f"cue_order,events\nrgb,{' '.join([*CLEANED, *PADS])} at_rest\nrgb,all_in_bin\n"
            'brg,"all_in_bin, first_pad_correct"',
            "utf-8",
        ),
    ],
    ids=["plain", "excel", "unicode text", "sep line", "json lines", "json", "events"],
)
def test_every_spelling_gives_the_same_summary(summary, content, encoding):
    table = summary(content, encoding)
    assert table["by"].tolist() == ["all", "task", "suite", "cue_order", "cue_order"]
    assert table["n"].tolist() == [3, 3, 3, 1, 2]
    assert table["success_rate"].tolist() == [1 / 3, 1 / 3, 1 / 3, 0, 0.5]
    assert table.loc["red green blue", "mean_score"] == 57.5
    assert table.loc["all", "chance_score"] == pytest.approx(95 / 3)


def test_other_tasks_find_their_suite_and_have_no_chance_level(summary):
    table = summary("task,success\nBinFill,1\nstopcube,0\nVideoUnmask,1\nmine,1\n")
    assert table[table["by"] == "suite"]["n"].to_dict() == {"(not given)": 1, "Counting": 2, "Permanence": 1}
    assert table["chance_success"].isna().all()


@pytest.mark.parametrize(
    ("heading", "column"), [("policy", "policy"), ("Model Name", "model"), ("ckpt", "checkpoint")]
)
def test_policies_are_kept_apart(summary, heading, column):
    table = summary(f"{heading},seed,success\nmemory,0,1\nnone,0,0\nmemory,1,1\nnone,1,0\n").loc["all"]
    assert table[[column, "n", "success_rate"]].to_numpy().tolist() == [["memory", 2, 1], ["none", 2, 0]]


def test_one_policy_on_distinct_scenes_gives_the_plain_table(summary):
    plain = summary("success\n1\n0\n")
    assert summary("policy,episode,seed,success\na,0,7,1\na,0,8,0\n").equals(plain)
    assert summary("episode,seed,success\n0,7,1\n1,7,0\n").equals(plain)
    assert summary("task,seed,success\nBinFill,7,1\nStopCube,7,0\n").loc["all", "n"] == 2


def test_runs_of_the_same_episodes_with_other_seeds_are_kept_apart(summary):
    table = summary("seed,episode_id,success\n0,0,1\n0,1,1\n1,0,0\n1,1,1\n").loc["all"]
    assert table[["run_seed", "n", "success_rate"]].to_numpy().tolist() == [["0", 2, 1], ["1", 2, 0.5]]


@pytest.mark.parametrize("other", [NAME, "theirs"])
def test_no_mean_mixes_tasks_of_different_scales(summary, other):
    with pytest.warns(UserWarning, match="different scales"):
        table = summary(f"task,success,score\nmine,0,0.5\nmine,1,1\n{other},0,30\n{other},1,100\n")
    assert table["mean_score"][table["by"] != "suite"].dropna().to_dict() == {"mine": 0.75, other: 65}
    assert table.loc["all", "success_rate"] == 0.5


def test_tasks_of_one_scale_share_a_mean(summary):
    assert summary("task,score\nmine,0.25\ntheirs,0.75\n").loc["all", "mean_score"] == 0.5
    assert summary("task,score\nmine,1\nmine,3\nmine,20\n").loc["all", "mean_score"] == 8


def test_a_row_of_totals_is_left_out_with_a_warning(summary):
    with pytest.warns(UserWarning, match="line 4 is a summary"):
        assert summary("episode,score\n0,15\n1,15\nTotal,30\n").loc["all", "n"] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("success\n", "holds no episode"),
        ("PK\x03\x04", "Save the sheet as CSV"),
        ("success\n1\n0.5\n", "line 3: success is '0.5'"),
        ("episode,success\n0,1\n1,\n", "line 3: gives neither"),
        ("success,score\n1,100\n0,\n", "line 3: has no score"),
        ("success,score\n1,60\n", "line 2: success is true, and the score is 60"),
        ("score\n50\n", "not on the task's ladder"),
        ("score,events\n30,all_in_bin\n", "its events score 15, not 30"),
        ("task;score\nmine;1,234\n", "decimals or thousands"),
        ("task,score\nmine,1\n,2\n", "line 3: has no task"),
        ("policy,score\na,15\n,15\n", "line 3: has no policy"),
        ("seed,success\n7,1\n8,0\n7,1\n", "line 4: repeats seed 7 of line 2"),
        ("episode,seed,success\n0,7,1\n1,8,0\n2,7,1\n", "line 4: repeats seed 7 of line 2"),
        ("episode,seed,success\n0,7,1\n0,7,0\n", "line 3: repeats seed 7, episode 0 of line 2"),
        ("episode,success\n0,1\n1,1\n0,0\n", "line 4: repeats episode 0 of line 2"),
        (
            "task,score\nmine,85\nmine,0.85\n",
            "line 3: score 0.85 looks like a scale of 0-1, and 85 of line 2",
        ),
        ("task,score\nmine,1\nmine,0\nmine,100\n", "line 2: score 1 looks like"),
        ("cue_order,score\nred,green,blue,15\n", "4 cells under 2 headings"),
        ("cue_order,score\nrrb,15\n", "no order of red, green, blue"),
        ('{"score": 15}\n\n{"score": 1', "line 3: not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(summary, content, message):
    with pytest.raises(DataError, match=rf"results\.csv: .*{message}"):
        summary(content)
