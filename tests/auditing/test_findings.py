"""The text that `audit` writes for `convert --card`."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from robomme_data import DataError, UsageError, audit, publish
from robomme_data.auditing.report import Report
from tests.running import NAME, convert, run_command


@pytest.mark.slow
def test_the_audit_writes_findings_that_can_be_published(card, out):
    shutil.copytree(card.folder.path.parent, out)
    histories = ["--history", "Recent(frames=2)", "--history", "FrameSamp(2)"]
    run_command("audit", out, "--card", "my findings.md", *histories)
    text = Path("my findings.md").read_text()
    assert "Does the task need memory? **yes**" in text
    assert "| Recent(frames=2) | 0% |" in text
    assert "| FrameSamp(frames=2) | 100% (100% by frame 0 alone) |" in text
    assert not re.search(r"\b(red|green|blue|episode \d)", text)

    source = card.provenance["collections"][0]["root"]
    assert convert(source, out, to="arrow", card="my findings.md").images == 0
    assert text.strip() in (out / NAME / "README.md").read_text()
    with ThreadPoolExecutor(1) as executor:
        [repository] = publish(out, "me", dry_run=True, executor=executor).repositories
    assert "my findings-visibility.png" in repository.files


@pytest.mark.slow
def test_findings_have_a_row_for_each_task_and_quote_no_failure(small, robomme, out):
    for converted_out in (small, robomme.out):
        shutil.copytree(converted_out, out, dirs_exist_ok=True)
    (out / NAME / "stray.txt").write_text("mine")
    assert not audit(out, card="findings.md").ok
    text = Path("findings.md").read_text()
    assert re.findall(r"^\| (\w+) \| 3 \| undecided", text, re.MULTILINE) == ["VideoUnmask", NAME]
    assert "These checks failed: leak scan." in text
    assert "stray" not in text


def test_findings_replace_no_file_of_the_user_and_stay_out_of_datasets(small):
    Path("mine.md").write_text("mine")
    with pytest.raises(DataError, match=r"mine\.md: exists"):
        audit(small, card="mine.md")
    for path in ("findings.txt", small / NAME / "findings.md"):
        with pytest.raises(UsageError, match="--card"):
            audit(small, card=path)


def test_the_summary_says_once_that_several_datasets_were_mostly_skipped(robomme):
    [dataset] = audit(robomme.out).datasets
    assert Report([dataset] * 3).summary.startswith("Most checks were skipped in 3 of 3 datasets. No check")


@pytest.mark.slow
def test_several_tasks_get_their_reasons_only_with_details(small, robomme, out):
    for converted_out in (small, robomme.out):
        shutil.copytree(converted_out, out, dirs_exist_ok=True)
    assert "Does it need memory?" not in run_command("audit", out).stdout
    assert "Does it need memory?" in run_command("audit", out, "--details").stdout
