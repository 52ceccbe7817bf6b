import json

import pandas as pd
import pytest

from robomme_data import DataError, UsageError, compare
from tests.evaluation.comparison.files import bare_rate, robodojo, table, write
from tests.running import run_command

NAME = "=1+1 | <b>$x_$</b> \\input{a} 5% π\x1b"


@pytest.fixture
def result(tmp_path):
    first, second = table(tmp_path / "x/a.csv", a="1110", b="10"), table(tmp_path / "y/b.csv", 9, a="1000")
    return compare({NAME: first, "_b": second})


def test_the_command_prints_tables_or_json(tmp_path):
    words = [
        f"{name}={table(tmp_path / f'{i}.csv', a=text)}"
        for i, (name, text) in enumerate([("x", "10"), ("y", "11"), ("y", "10")])
    ]
    done = run_command("compare", *words, "--against", "x")
    assert "50.0 (1.3, 98.7)" in done.stdout
    assert "y minus x" in done.stdout
    assert "notice: y: averaged as seeds" in done.stderr
    content = json.loads(run_command("compare", *words, "--json").stdout)
    assert (content["differences"][0]["difference"], content["summary"][0]["chance"]) == (-0.25, None)


@pytest.mark.slow
def test_what_has_no_interval_or_test_is_shown_without_one(tmp_path):
    words = [f"{name}={tmp_path / name}" for name in "xy"]
    bare_rate(tmp_path / "x/lift_pot", 0.8)
    bare_rate(tmp_path / "y/lift_pot", 0.6)
    lines = run_command("compare", *words, "--out", tmp_path / "a.png").stdout.splitlines()
    assert lines[2].split() == ["lift_pot", "80.0", "60.0", "unknown"]
    assert " ".join(lines[-2].split()) == "lift_pot +20.0 none: no count of episodes"
    assert json.loads(run_command("compare", *words, "--json").stdout)["differences"][0]["p_value"] is None
    assert "0.628" in run_command("compare", *words, "--episodes", 10).stdout


def test_a_bare_path_may_hold_an_equals_sign(tmp_path):
    assert "20.0 (" in run_command("compare", robodojo(tmp_path, 10)).stdout


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["y=missing"], 1, "missing: cannot be read"),
        (["y="], 2, "not NAME=PATH"),
        (["--against", "z"], 2, "unknown run 'z'"),
        (["--confidence", "95"], 2, "between 0 and 1"),
        (["--episodes", "0"], 2, "at least 1"),
        (["--files", "runs"], 2, "choose from: seeds, parts"),
        (["--column", "level"], 2, "not HEADING=NAME"),
        (["--column", "level=tusk"], 2, "unknown column 'tusk'"),
        (["--across", "steps"], 2, "no result gives the setting 'steps'"),
        (["--out", "a.docx"], 2, "must end in"),
    ],
)
def test_a_wrong_call(tmp_path, words, code, message):
    assert (
        message in run_command("compare", f"x={table(tmp_path / 'a.csv', a='1')}", *words, expect=code).stderr
    )


@pytest.mark.parametrize("runs", [{}, "a.csv", {"a": []}, {"a": 3}, {1: "a.csv"}])
def test_wrong_runs(runs):
    with pytest.raises(UsageError):
        compare(runs)


def test_a_spec_of_ones_own_names_the_task_and_scores_it(tmp_path):
    spec = write(tmp_path / "spec.toml", 'name = "mine"\n[scoring]\nladder = [{score = 3, needs = ["a"]}]')
    row = compare({"x": write(tmp_path / "a.csv", "score\n3\n0\n")}, task_spec=spec).summary.iloc[0]
    assert (row.task, row.success) == ("mine", 0.5)


def test_names_stay_text(result, tmp_path):
    for suffix in ("md", "tex", "csv", "svg"):
        result.save(tmp_path / f"out.{suffix}")
    assert "\x1b" not in str(result)
    assert r"\=1+1 \| &lt;b&gt;\$x\_\$&lt;/b&gt; \\input{a}" in (tmp_path / "out.md").read_text("utf-8")
    assert r"\textbackslash{}input\{a\} 5\% \ensuremath{\pi}" in (tmp_path / "out.tex").read_text("utf-8")
    rows = pd.read_csv(tmp_path / "out.csv")
    assert rows.run[0].startswith("'=1+1")
    assert rows.query("table == 'summary'").success.tolist() == result.summary.success.tolist()
    assert rows.query("table == 'notices'").notice.str.startswith("'=1+1").any()
    assert set(rows.table) == {"summary", "differences", "notices"}
    assert result.plot().legends[0].get_texts()[1].get_text() == "_b"


@pytest.mark.parametrize("suffix", ["csv", pytest.param("pdf", marks=pytest.mark.slow)])
def test_only_our_own_files_are_replaced(result, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    result.save(path)
    result.save(path)
    edited = b"mine\n" + path.read_bytes()
    path.write_bytes(edited)
    with pytest.raises(DataError, match="not written by robomme-data"):
        result.save(path)
    assert path.read_bytes() == edited


def test_our_table_is_not_read_as_results(result, tmp_path):
    result.save(tmp_path / "x/out.csv")
    assert "no results in out.csv" in compare({"x": tmp_path / "x"}).notices[0]
