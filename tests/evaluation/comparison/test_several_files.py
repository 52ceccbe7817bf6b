"""Several files under one name: parts of an evaluation, seeds, or something that nobody has named."""

import csv
import io
import itertools
import json
import random

import pytest

from robomme_data import DataError, compare
from tests.evaluation.comparison.files import cells, challenge, summary, table, write
from tests.running import NAME

FOLDERS = ["", "a", "a/b", "seed0", "seed1", "ckpt1/seed7", "episodes", "BinFill", "2026-01-02_03-04-05"]
FILES = [
    "x.csv",
    "seed3.csv",
    "steps.jsonl",
    "comparison.csv",
    "comparison.json",
    "log.json",
    "progress.json",
]


def test_files_with_different_scenes_are_one_evaluation(tmp_path):
    paths = [table(tmp_path / "a.csv", a="1" * 40), table(tmp_path / "b.csv", 40, a="0" * 10)]
    for given in (tmp_path, paths):
        assert cells(summary(given)[0], "success", "episodes", "seeds")[0] == [0.8, 50, 1]
    assert cells(summary(tmp_path, files="seeds")[0], "success", "seeds")[0] == [0.5, 2]


def test_files_with_the_same_scenes_are_seeds_only_if_someone_says_so(tmp_path):
    paths = [challenge(tmp_path / name, BinFill=text) for name, text in (("early", "1000"), ("late", "1110"))]
    with pytest.raises(DataError, match=r"early.*late.*--files seeds"):
        summary(tmp_path)
    for given, options in ((paths, {}), (tmp_path, {"files": "seeds"})):
        assert cells(summary(given, **options)[0], "success", "episodes", "seeds")[0] == [0.5, 4, 2]


def test_paths_that_differ_only_in_a_seed_are_seeds(tmp_path):
    for name, text in (("ckpt1/seed_0", "1000"), ("ckpt1/seed_7", "1110"), ("ckpt2/seed_42", "1111")):
        challenge(tmp_path / name, BinFill=text)
    assert cells(summary(tmp_path / "ckpt1")[0], "success", "seeds")[0] == [0.5, 2]
    with pytest.raises(DataError, match="Nothing in them tells"):
        summary(tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("success\n1\n1\n1\n", "success\n0\n"),
        ("seed,success\n0,1\n1,1\n2,1\n", "seed,success\n2,0\n"),
        ("seed,success\n0,1\n1,1\n2,1\n", "episode,success\n2,0\n"),
        ("seed,difficulty,success\n0,easy,1\n1,hard,1\n2,hard,1\n", "seed,success\n2,0\n"),
    ],
    ids=["no scenes", "a few scenes again", "scenes and numbers", "fewer columns"],
)
def test_files_that_could_be_parts_or_seeds_need_the_flag(tmp_path, first, second):
    paths = [write(tmp_path / "a.csv", first), write(tmp_path / "b.csv", second)]
    with pytest.raises(DataError, match="--files parts"):
        summary(paths)
    assert summary(paths, files="parts")[0].success["mean"] == 0.75
    assert summary(paths, files="seeds")[0].success["mean"] == 0.5


def test_a_part_that_cannot_be_read_is_not_passed_over(tmp_path):
    table(tmp_path / "a.csv", a="11")
    write(tmp_path / "b.jsonl", '# the rest\n{"task": "a", "seed": 2, "success": false}')
    with pytest.raises(DataError, match=r"b\.jsonl: line 1: not valid JSON"):
        summary(tmp_path)


def test_an_export_beside_its_source_is_not_more_episodes(tmp_path):
    challenge(tmp_path, BinFill="1100")
    table(tmp_path / "export.csv", 540000, BinFill="1100")
    with pytest.raises(DataError, match="Nothing in them tells"):
        summary(tmp_path)


def test_a_file_without_a_seed_is_not_averaged_with_named_seeds(tmp_path):
    write(tmp_path / "a.csv", "train_seed,seed,success\n1,0,1\n2,0,1\n")
    write(tmp_path / "b.csv", "seed,success\n1,0\n")
    with pytest.raises(DataError, match=r"b\.csv: names no seed"):
        summary(tmp_path)


def draw_rows(rng, naming):
    """An evaluation with some of: several tasks, policies, checkpoints, seeds, answers, errors and scores."""
    levels = {
        "task": rng.sample(["BinFill", "MoveCube", "mine", NAME], rng.randint(1, 2)),
        "policy": rng.choice([[None], ["mean", "last"]]),
        "checkpoint": rng.choice([[None], [None], [900, 1000]]),
        "train_seed": rng.choice([[None], [0, 1]]),
    }
    if naming == "numbered evaluations":
        levels["seed"] = [7, 42]
    has_errors, has_answers = rng.random() < 0.5, rng.random() < 0.5
    rows = []
    for values in itertools.product(*levels.values()):
        for number in range(rng.randint(3, 5)):
            row = dict(zip(levels, values, strict=True))
            if naming in ("seeds", "both"):
                row["seed"] = 1000 + number
            if naming in ("numbers", "both", "numbered evaluations"):
                row["episode"] = number
            if has_answers:
                row["cue_order"] = ["rgb", "bgr"][number % 2]
            if has_errors and rng.random() < 0.15:
                row["error"] = "lost"
            else:
                row["success"] = rng.random() < 0.6
                row["score"] = 100 if row["success"] else rng.choice([0, 15, 30])
            rows.append({key: value for key, value in row.items() if value is not None})
    return rows


def write_rows(path, rows):
    if path.suffix != ".csv":
        return write(path, "\n".join(map(json.dumps, rows)))
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted({"success"}.union(*rows)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return write(path, text.getvalue())


def scatter(rng, rows, folder):
    """Deal the rows out at random, or by one of their columns. Return the folder, or a list of the files."""
    places = rng.sample(list(itertools.product(FOLDERS, FILES)), rng.randint(2, 6))
    column = rng.choice([None, None, "task", "success", "error", "seed", "train_seed", "checkpoint"])
    place_of, parts = {}, {}
    for index, row in enumerate(rng.sample(rows, len(rows))):
        place = place_of.setdefault(row.get(column) if column else index, rng.choice(places))
        parts.setdefault(place, []).append(row)
    paths = [write_rows(folder.joinpath(*place), part) for place, part in parts.items()]
    return rng.choice([folder, paths])


def tables(ours, theirs):
    found = compare({"ours": ours, "theirs": theirs}, against="theirs").as_json()
    del found["notices"]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("naming", ["seeds", "numbers", "both", "numbered evaluations", "nothing"])
def test_splitting_rows_over_files_changes_no_table_or_is_refused(tmp_path, naming):
    rng, refused = random.Random(naming), 0
    for trial in range(5):
        rows = draw_rows(rng, naming)
        first = [row for row in rows if row.get("policy") != "last" and row.get("checkpoint") != 900]
        others = [{**row, "success": False, "score": 0} for row in first]
        theirs = write_rows(tmp_path / f"theirs{trial}.csv", others)
        whole = tables(write_rows(tmp_path / f"whole{trial}.csv", rows), theirs)
        for split in range(3):
            try:
                assert tables(scatter(rng, rows, tmp_path / f"split{trial}_{split}"), theirs) == whole
            except DataError:
                refused += 1
    # Only rows that nothing tells apart may be refused, and not even all of those.
    assert 0 < refused < 15 if naming == "nothing" else refused == 0
