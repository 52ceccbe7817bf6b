"""Our own format: a row per episode."""

import json

import pytest

from robomme_data import DataError, compare
from tests.evaluation.comparison.files import cells, summary, write
from tests.running import NAME

EVENTS = "half_in_bin all_in_bin first_pad_correct second_pad_correct third_pad_correct at_rest"
ROWS = [("red green blue", True, 100), ("red green blue", False, 15), ("blue red green", False, 30)]


@pytest.fixture
def read(tmp_path):
    def compare_text(content, encoding="utf-8", **options):
        path = tmp_path / "results.csv"
        path.write_bytes(content.encode(encoding))
        return compare({"run": path}, **options)

    return compare_text


def of_recall(header, *lines):
    return "\n".join([f"task,{header}", *(f"{NAME},{line}" for line in lines)])


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (of_recall("cue_order,success,score", *(f"{o},{s},{n}" for o, s, n in ROWS)), "utf-8"),
        (
            "Résultats\r\n;;\r\nTask;Cue Order;Score;Success\r\n"
            f"{NAME};RGB;100,0;VRAI\r\n{NAME};rgb;15,0;FAUX\r\n{NAME.upper()};brg;30;0\r\n;;",
            "utf-8-sig",
        ),
        (
            "Score\n\ntask\tcue_order\tscore\n"
            + "".join(f'{NAME}\t"{o.split()}"\t{n}\n' for o, _, n in ROWS),
            "utf-8",
        ),
        (
            "sep=|\ntask|cue-order|SCORE\n"
            + "".join(f"{NAME}|{o.replace(' ', '_')}|{n}\n" for o, _, n in ROWS),
            "utf-8-sig",
        ),
        (
            "\n".join(json.dumps({"task": NAME, "cue_order": o.split(), "score": n}) for o, _, n in ROWS),
            "utf-8",
        ),
        (json.dumps([{"task": NAME, "cue_order": o, "score": n} for o, _, n in ROWS], indent=1), "utf-8"),
        (
            of_recall(
                "cue_order,events", f"rgb,{EVENTS}", "rgb,all_in_bin", 'brg,"all_in_bin, first_pad_correct"'
            ),
            "utf-8",
        ),
    ],
    ids=["plain", "excel", "tabs", "sep line", "json lines", "json", "events"],
)
def test_every_spelling_gives_the_same_split_by_answer(read, content, encoding):
    result = read(content, encoding)
    assert cells(result.summary, "task", "episodes", "success")[0] == [NAME, 3, 1 / 3]
    assert cells(result.answers, "answer", "value", "episodes", "success", "score") == [
        ["cue_order", "blue red green", 1, 0, 30],
        ["cue_order", "red green blue", 2, 0.5, 57.5],
    ]
    assert f"Success in {NAME}, by cue_order" in str(result)


def test_any_answer_of_a_spec_splits_its_task(read, tmp_path):
    rule = '[[answers]]\nname = "left_mat"\nkind = "class"\nfield = "mat"'
    spec = write(tmp_path / "spec.toml", f'name = "mine"\n{rule}')
    result = read("Left mat,success\nRed,1\nred,0\nblue,0\n,1\n", task_spec=spec)
    assert cells(result.answers, "answer", "value", "success") == [
        ["left_mat", "(not given)", 1],
        ["left_mat", "blue", 0],
        ["left_mat", "red", 0.5],
    ]


def test_the_method_of_a_run_is_not_an_answer(read, tmp_path):
    rule = '[[answers]]\nname = "method"\nkind = "class"\nfield = "way"'
    spec = write(tmp_path / "spec.toml", f'name = "mine"\n{rule}')
    result = read("method,answer,success\nours,push,1\n", task_spec=spec)
    assert cells(result.answers, "answer", "value") == [["answer", "push"]]


def test_training_seeds_errors_and_a_ladder(read):
    lines = ["1,5,Hard,100,", "1,6,easy,,lost", "2,5.0,hard,100,0.03", "2,6,easy,100,no"]
    result = read(of_recall("train_seed,seed,difficulty,score,error", *lines))
    row = result.summary.iloc[0]
    assert (row.seeds, row.episodes, row.success, row.errors, row.score) == (2, 2, 0.75, 1, 75)
    assert row.chance == pytest.approx(1 / 6)
    assert result.difficulties.query("task == 'mean'").success.tolist() == [0.5, 1]


def test_a_task_is_the_same_in_any_letter_case(tmp_path):
    first = write(tmp_path / "a.csv", "task,success\nmine,1\nMine,0\n")
    result = compare({"a": first, "b": write(tmp_path / "b.csv", "task,success\nMINE,1\n")})
    assert cells(result.differences, "task", "difference")[0] == ["mine", -0.5]


def test_scores_of_different_scales_share_no_mean(tmp_path):
    rows, notices = summary(write(tmp_path / "a.csv", "task,success,score\na,1,0.5\nb,1,50\n"))
    assert (rows.score.dropna().to_dict(), "different scales" in notices) == ({"a": 0.5, "b": 50}, True)


@pytest.mark.parametrize("heading", ["policy", "Model Name", "ckpt", "condition"])
def test_policies_and_checkpoints_are_runs(read, heading):
    lines = [f"c{wins},{seed},{seed < wins}" for wins in (10, 1, 4) for seed in range(10)]
    rows = read("\n".join([f"{heading},seed,success", *lines])).summary.query("task == 'mean'")
    assert cells(rows, "run", "seeds", "success") == [
        ["run/c1", 1, 0.1],
        ["run/c4", 1, 0.4],
        ["run/c10", 1, 1],
    ]


def test_each_task_or_training_seed_may_have_its_own_checkpoint(read):
    by_task = read("task,checkpoint,success\na,a1,1\nb,b1,0\n")
    assert cells(by_task.summary, "run", "success")[-1] == ["run", 0.5]
    by_seed = read("train_seed,checkpoint,seed,success\n1,first,0,1\n2,second,0,0\n")
    assert cells(by_seed.summary, "run", "seeds", "success")[-1] == ["run", 2, 0.5]


def test_a_seed_may_name_a_whole_evaluation(read):
    rows = read("seed,episode_id,success\n0,0,1\n0,1,1\n1,0,0\n1,1,1\n").summary
    assert cells(rows, "seeds", "episodes", "success")[0] == [2, 2, 0.75]


def test_the_user_says_what_a_heading_means(read):
    content = "level,arm,condition,seed,success\na,x,day,0,1\na,y,night,0,0\n"
    rows = read(content, columns={"Level": "task", "arm": "run", "condition": "ignored"}).summary
    assert cells(rows.query("task == 'a'"), "run", "success") == [["run/x", 1], ["run/y", 0]]
    assert read("family,success\na,1\n").summary.task[0] == "a"
    assert read("family,task,success\na,b,1\n").summary.task[0] == "b"


@pytest.mark.parametrize(
    "content",
    ["policy,seed,success\nmean,0,1\nmean,1,0\nlast,0,1\n", "policy,success\nmean,1\nmean,0\nlast,1\n"],
)
def test_a_policy_may_be_named_mean(read, content):
    rows = read(content).summary.query("task == 'mean'")
    assert cells(rows, "run", "episodes", "success") == [["run/last", 1, 1], ["run/mean", 2, 0.5]]


@pytest.mark.parametrize(
    "content",
    [
        "episode,success\n0,1\n1,0\nTotal,1\n",
        "task,seed,success\na,0,1\na,1,0\nTotal,,1\n",
        "task,seed,success\na,0,1\na,1,0\na,sum,1\n",
        "policy,task,seed,success\nx,a,3,1\nx,a,4,0\nTotal,,7,1\n",
        "task,seed,success\na,3,1\na,4,1\nTotal,7,2\n",
        "task,success\na,1\na,0\nMean,0.5\n",
        "policy,seed,success\nmean,0,1\nmean,1,1\nmean,,1\n",
        "note,success\nx,1\ny,0\nSum:,1\n",
    ],
)
def test_a_row_of_totals_is_refused(read, content):
    with pytest.raises(DataError, match=r"line 4: .*a row of totals"):
        read(content)


def test_a_comment_is_left_out(read):
    result = read("seed,success\n0,1\n# after lunch\n1,0\n")
    assert result.summary.episodes.tolist() == [2, 2]
    assert "line 3 is a comment" in result.notices[0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused(read, encoding):
    with pytest.raises(DataError, match=r"results\.csv: is not UTF-8 text"):
        read("task,success\nvidé,1\n", encoding)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("success\n", "holds no episode"),
        ("PK\x03\x04\x14\x00", 'choose the file type "CSV UTF-8"'),
        ("success\n1\n0.5\n", "line 3: success is '0.5'"),
        ("episode,success\n0,1\n1,\n", "line 3: gives neither"),
        ("success,score\n1,100\n0,\n", "line 3: has no score"),
        ("success,error\ntrue,lost\n", "line 2: is a success, and also has an error"),
        ("task,success\na,1\na,0\nTotal,1\n", "line 4: Total could be a task or a row of totals"),
        ("task,seed,success\na,3,1\na,4,0\nTotal,7,1\n", "line 4: Total could be a task"),
        (of_recall("success,score", "1,60"), "line 2: success is true, and the score is 60"),
        (of_recall("score", "50"), "not one of the task's scores"),
        (of_recall("score,events", "30,all_in_bin"), "its events score 15, not 30"),
        (of_recall("cue_order,score", "rrb,15"), "not an order of red, green, blue"),
        ("success;score\n1;1,234\n", "decimals or thousands"),
        ("task,success\nmine,1\n,0\n", "line 3: has no task"),
        ("policy,success\na,1\n,1\n", "line 3: has no policy"),
        ("seed,success\n7,1\n8,0\n7,1\n", "line 4: repeats seed 7 of line 2"),
        ("episode,seed,success\n0,7,1\n1,8,0\n2,7,1\n", "line 4: repeats seed 7 of line 2"),
        ("episode,seed,success\n0,7,1\n1,7,1\n0,7,0\n", "line 4: repeats seed 7, episode 0 of line 2"),
        ("episode,success\n0,1\n1,1\n0,0\n", "line 4: repeats episode 0 of line 2"),
        ("success,score\n1,85\n0,0.85\n", "line 3: score 0.85 looks like a scale of 0-1, and 85 of line 2"),
        ("success,score\n0,1\n0,0\n1,100\n", "line 2: score 1 looks like"),
        ("cue_order,score\nred,green,blue,15\n", "4 cells under 2 headings"),
        ('[{"success": 1}, {"success": 2}]', "item 2: success is '2'"),
        ('[{"success": 1},', "not valid JSON"),
        ('{"success": 1, "success": 0}', "line 1: two columns give the success"),
        ('{"score": 15}\n\n{"score": 1', "line 3: not valid JSON"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(read, content, message):
    with pytest.raises(DataError, match=rf"results\.csv: .*{message}"):
        read(content)
