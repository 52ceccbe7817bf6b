import base64
import io
import json
import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from typer.testing import CliRunner

import robomme_data
from robomme_data import FrameSamp, Recent, UsageError, load_analysis
from robomme_data.auditing.histogram import draw_answer_histograms
from robomme_data.auditing.task import list_tasks
from robomme_data.cli import app
from tests.auditing.generator import CARD_ORDERS, ORDERS, RECALL_SPEC, converted, fair_episodes
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.running import NAME, convert, digests, shard_path


def audit(*arguments, expect=0):
    result = CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def printed(*arguments, expect=0):
    """The report's lines, with single spaces."""
    lines = audit(*arguments, expect=expect).splitlines()
    return [" ".join(line.split()) for line in lines if not line.startswith(("Auditing", "Wrote"))]


def parsed(output):
    return json.JSONDecoder(parse_constant=pytest.fail).raw_decode(output, output.index("{"))[0]


def checks(*arguments, expect=0):
    """For each dataset, each check's outcome and detail."""
    report = parsed(audit(*arguments, "--json", expect=expect))
    assert report["ok"] == (expect == 0)
    return [
        {check["check"]: f"{check['outcome']}: {check['detail']}" for check in dataset["checks"]}
        for dataset in report["datasets"]
    ]


def test_a_subtask_text_in_a_policy_folder_exits_with_1(small, out):
    shutil.copytree(small, out)
    assert checks(out)[0]["leak scan"].startswith("pass")
    note = {"note": "Place the red block on the left yellow pad."}
    edit_json(out / NAME / "robomme.json", lambda manifest: manifest.update(note))
    first_line, *_ = printed(out, expect=1)
    assert re.match(r"FAIL +leak scan .*robomme\.json: holds the annotation text", first_line)
    assert checks(out, expect=1)[0]["leak scan"].startswith("fail")


@pytest.mark.slow
def test_a_few_episodes_leave_the_statistics_undecided_and_change_nothing(recall):
    before, (found,) = digests(recall.out), checks(recall.out)
    assert found["balance: cue orders"] == found["shortcut: state"]
    assert found["shortcut: state"] == "undecided: n=4 is too few; at least 10 scenes are needed"
    assert "seen by cam_head; not readable in cam_left_wrist" in found["pixels against labels"]
    assert "16.7% of the time and scores 31.7" in found["guessing"]
    assert digests(recall.out) == before


@pytest.mark.slow
def test_an_unreadable_cue_is_undecided(tmp_path):
    converted(tmp_path, [replace(each, shown=("red",) * 3, gap=0) for each in fair_episodes(0, 1)])
    (found,) = checks(tmp_path / "out")
    assert found["pixels against labels"].startswith("undecided: no camera shows readable tiles")
    assert found["shortcut: state"] == "skipped: no frame lies between the cue and the recall"


@pytest.mark.slow
def test_several_datasets_each_say_what_was_skipped(robomme, tmp_path, out):
    shutil.copytree(robomme.out, out)
    convert(write_collection(tmp_path / "bare", sidecars=False), out, to="arrow", blind=True)
    other = write_collection(tmp_path / "other", recordings(instruction="Stack them."), sidecars=False)
    convert(other, out, to="arrow")
    video, no_spec, no_sidecars = checks(out)
    for found in (video, no_spec, no_sidecars):
        assert found["leak scan"].endswith("are unknown, so they could not be searched for")
        assert found["leak scan"].startswith("undecided")
        assert found["timeline"].startswith("info: episodes: ")
    assert video["balance"] == "skipped: no episode has the answer container"
    assert no_spec["balance"].startswith("skipped: no task spec with [[answers]]")
    assert no_sidecars["balance"].startswith("skipped: no episode has the answer cue_order")
    assert (
        no_sidecars["coverage"]
        == "skipped: no episode has the cue and the recall steps that its spec describes"
    )
    assert checks(out / "other") == [no_spec]
    audit(out, "--html", "page.html")
    assert (tmp_path / "page.html").read_text().count("Not drawn: ") == 3


@pytest.mark.slow
def test_a_run_that_skipped_most_checks_says_so(robomme, recall, tmp_path):
    caution = "Most checks of VideoUnmask were skipped (6 of 8)."
    assert printed(robomme.out)[-1].startswith(f"{caution} No check failed: 2 undecided, 6 skipped.")
    audit(robomme.out, "--html", "page.html")
    assert f'<span class="badge undecided">{caution}' in (tmp_path / "page.html").read_text()
    assert "Most checks" not in audit(recall.out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('field = "cue_order"', 'field = "cue_ordr"', "no episode has the field 'cue_ordr'; they have"),
        ('field = "cue_order"', 'field = "length"', "no episode has the field 'length'"),
        ('slots = "color_slots"', 'slots = "slots"', "no episode has the field 'slots'"),
        (
            'slots = "color_slots"',
            'slots = "chore_blocks"',
            "no episode's chore_blocks gives a start position",
        ),
        ('"blue"]', '"navy"]', "no episode gives an order of red, green, navy"),
        ("text = 'memori", "text = 'forget", "recall number 1: text = 'forget"),
        ("use = { text = '", "use = { text = 'pink", "recall number 1: text = 'pink"),
    ],
)
def test_a_spec_that_fits_no_episode_fails(small, tmp_path, right, wrong, message):
    spec = RECALL_SPEC.read_text()
    (tmp_path / "spec.toml").write_text(spec.replace(right, wrong))
    found = checks(small, "--task-spec", "spec.toml", expect=1)[0]["task spec"]
    assert found.startswith(f"fail: {NAME}: ")
    assert message in found


@pytest.mark.slow
def test_scenes_that_lack_the_built_in_specs_answer_fail(source, out):
    edit_json(source / "scene_info.json", lambda scenes: [each.pop("cue_order") for each in scenes.values()])
    convert(source, out, to="arrow")
    assert "the answer cue_order: no episode has the field 'cue_order'" in audit(out, expect=1)


@pytest.mark.slow
def test_a_folder_alone_is_audited_as_far_as_it_goes(recall, tmp_path):
    (policy,) = checks(shutil.copytree(recall.out / NAME, tmp_path / "a" / "renamed"))
    assert policy["leak scan"].startswith("undecided")
    assert policy["coverage"].startswith("skipped: no analysis folder")
    alone = shutil.copytree(recall.out / f"{NAME}_analysis", tmp_path / "b" / "renamed")
    (answers,) = checks(alone, "--history", "TokenDrop", "--history", "FrameSamp", "--html", "page.html")
    assert answers["visibility"] == "skipped: no Arrow or LeRobot folder is beside it"
    assert re.match(r"info: TokenDrop.* could not be measured.*\nFrameSamp", answers["coverage"])


@pytest.mark.slow
def test_the_page_is_written_beside_a_policy_folder_of_other_episodes(recall, small, out, tmp_path):
    shutil.copytree(small, out)
    shutil.rmtree(out / f"{NAME}_analysis")
    shutil.copytree(recall.out / f"{NAME}_analysis", out / f"{NAME}_analysis")
    audit(out, "--html", "page.html", expect=1)
    assert "Not drawn: holds other episodes" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_a_folder_that_is_labelled_on_purpose_is_not_scanned(recall, out):
    shutil.copytree(recall.out, out)
    labelled = (out / f"{NAME}_lerobot").rename(out / f"{NAME}_mem0_labelled")
    edit_json(labelled / "robomme.json", lambda manifest: manifest.update(kind="mem0_labelled"))
    (labelled / "meta/subtasks.json").write_text('{"subtask_index": 0}')
    assert checks(out)[0]["leak scan"].endswith("holds labels on purpose")


def test_a_damaged_shard_fails_the_checks_that_read_it(small, out):
    shutil.copytree(small, out)
    shard_path(out / NAME, 0).write_bytes(b"cut")
    (found,) = checks(out, expect=1)
    assert "episode-000000.arrow: cannot be scanned" in found["leak scan"]
    assert found["pixels against labels"].startswith("fail: could not run")


@pytest.mark.slow
def test_the_page_stands_alone_and_keeps_users_text_as_text(small, tmp_path):
    spec = RECALL_SPEC.read_text()
    (tmp_path / "spec.toml").write_text('unknown = "<script>alert(1)</script>"\n' + spec)
    options = ["--task-spec", "spec.toml", "--clock", "50", "--history", "Recent(seconds=60)", "--details"]
    output = audit(small, "--html", "page.html", *options)
    page = (tmp_path / "page.html").read_text()
    assert "<script>alert(1)</script>" in output
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "Recent(seconds=60) at 50 Hz" in page
    sources = re.findall(r'(?:src|href)="(.*?)"', page)
    pictures = [base64.b64decode(source.partition(";base64,")[2]) for source in sources]
    assert [Image.open(io.BytesIO(picture)).format for picture in pictures] == ["PNG", "JPEG", "PNG", "PNG"]
    assert page.index("Is there a shortcut?") < page.index("<img") < page.index("<details>")
    assert page.index("<details>") < page.index("chi-square")


def test_the_report_starts_with_three_conclusions_about_the_users_samplers(small):
    samplers = ["--history", "Recent(frames=2)", "--history", "Recent(frames=99)"]
    lines = printed(small, *samplers)
    assert lines[1].startswith("Does it need memory? undecided ")
    assert lines[2].startswith("Does my memory see the cue? no ")
    assert lines[3].startswith("Recent(frames=2) no ")
    assert lines[4].startswith("Recent(frames=99) yes ")
    assert lines[5] == "Is there a shortcut? undecided n=3 is too few; at least 10 scenes are needed"
    assert len(lines) == 8
    (task,) = parsed(audit(small, *samplers, "--json"))["conclusions"]
    assert [sampler["result"] for sampler in task["sees_cue_by_sampler"].values()] == ["no", "yes"]


@pytest.mark.slow
def test_history_takes_a_sampler_a_text_or_a_list(small):
    choices = [Recent(frames=99), "Recent(frames=99)", [Recent(frames=99), "Recent(frames=99)"]]
    first, *others = [robomme_data.audit(small, history=choice).conclusions for choice in choices]
    assert others == [first, first]
    assert first[0].sees_cue.result == "yes"
    with pytest.raises(UsageError, match="history must be a sampler"):
        robomme_data.audit(small, history=32)


@pytest.mark.slow
def test_several_tasks_get_a_row_each_below_a_leak(unmask, small, out, tmp_path):
    shutil.copytree(unmask.folder.path.parent, out)
    shutil.copytree(small, out, dirs_exist_ok=True)
    (out / NAME / "<i>stray.txt").write_text("mine")
    lines = printed(out, "--history", "Recent(frames=2)", "--html", "page.html", expect=1)
    assert lines[0].startswith(f"FAIL leak scan: {NAME}")
    start = lines.index("task needs memory memory sees cue shortcut")
    rows = [f"{task} undecided no undecided" for task in ("VideoUnmask", NAME)]
    assert lines[start + 1 : start + 3] == rows
    page = (tmp_path / "page.html").read_text()
    assert page.index("&lt;i&gt;stray.txt") < page.index("Does it need memory?")
    (failure,) = parsed(audit(out, "--json", expect=1))["other_failures"]
    assert "<i>stray.txt" in failure["detail"]


@pytest.mark.slow
def test_a_task_whose_cue_still_shows_at_the_decision_needs_no_memory_and_fails(card, tmp_path):
    assert printed(card.folder.path)[1].startswith("Does it need memory? yes ")
    answer = RECALL_SPEC.read_text().partition("[[recalls]]")[0]
    early_recall = 'answer = "cue_order"\ncue = { steps = [0, 1] }\nuse = { steps = [1, 9] }'
    (tmp_path / "spec.toml").write_text(f"{answer}[[recalls]]\n{early_recall}")
    lines = printed(card.folder.path, "--task-spec", "spec.toml", expect=1)
    assert any(line.startswith("Does it need memory? no cue order is visible") for line in lines)


@pytest.mark.slow
def test_the_histogram_counts_scenes(card):
    (task,) = list_tasks(card)
    orders, _ = draw_answer_histograms(task).axes
    labels = [label.get_text() for label in orders.get_yticklabels()]
    counts = dict(zip(labels, (bar.get_width() for bar in orders.patches), strict=True))
    assert counts == {" ".join(order): count for order, count in zip(ORDERS, CARD_ORDERS, strict=True)}


@pytest.mark.slow
def test_only_a_page_of_ours_is_replaced(robomme, tmp_path):
    for _ in range(2):
        audit(robomme.out, "--html", "page.html")
    (tmp_path / "page.html").write_text("mine")
    assert "not written by robomme-data" in audit(robomme.out, "--html", "page.html", expect=1)
    assert (tmp_path / "page.html").read_text() == "mine"
    assert "inside the dataset" in audit(robomme.out, "--html", robomme.out / "VideoUnmask/a.html", expect=2)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--clock", "0"], 2, "unknown clock '0'"),
        (["--history", "Recnt(8)"], 2, "unknown sampler 'Recnt'"),
        (["--html", "page.txt"], 2, "must end in .html"),
        (["--task-spec", "absent.toml"], 1, "absent.toml: cannot read"),
    ],
)
def test_a_wrong_call_is_explained(recall, arguments, code, message):
    assert message in audit(recall.out, *arguments, expect=code)


@pytest.mark.slow
def test_the_function_takes_texts_writes_the_page_and_reports_what_the_command_prints(robomme, tmp_path):
    report = robomme_data.audit(str(robomme.out), html="page.html", progress=None)
    assert report.ok
    assert report.summary in (tmp_path / "page.html").read_text()
    assert [verdict.check for verdict in report.verdicts][:2] == ["leak scan"] * 2
    assert report.as_json() == parsed(audit(robomme.out, "--json"))
    for wrong in ({"out": 3}, {"html": True}, {"task_spec": [None]}):
        with pytest.raises(UsageError, match=f"{next(iter(wrong))} must be a path"):
            robomme_data.audit(**{"out": robomme.out} | wrong)


def test_a_path_without_datasets_is_explained(tmp_path):
    assert "holds no converted dataset" in audit(tmp_path, expect=1)
    assert "no such folder" in audit("someone/absent", expect=1)


@pytest.mark.slow
def test_figures_mark_the_cue_and_draw_dollar_signs_as_they_are(recall):
    class Priced(FrameSamp):
        def __repr__(self):
            return r"from $\nonsense to $5"

    analysis, histories = load_analysis(recall.out), (Recent(frames=3), Priced(2))
    timeline, strip = analysis.plot_timeline(*histories), analysis.plot_film_strip(*histories, episode=3)
    assert [text.get_text() for text in timeline.axes[0].texts] == ["misses the cue", "contains frame 0 only"]
    assert [cell.get_xlabel() for cell in strip.axes if cell.images] == [
        "141",
        "142",
        "143",
        "0 (cue)",
        "143",
    ]
    for figure in (timeline, strip):
        figure.savefig(io.BytesIO())
    assert analysis.plot_cue_by_layout().axes[0].images[0].get_array().sum() == 4
    with pytest.raises(UsageError, match="episode 9 is not among"):
        analysis.plot_timeline(episode=9)
