"""Paraphrases are instructions, so the policy folders hold them."""

import json

import pytest

from robomme_data import DataError
from tests.fixtures.collections import episode_file, recordings, write_collection, write_json
from tests.fixtures.recording import INSTRUCTION
from tests.running import NAME, convert, replace_key

pytestmark = pytest.mark.slow


def stored(folder):
    return [json.loads(line) for line in (folder / "meta/instructions.jsonl").read_text().splitlines()]


def test_those_of_the_file_and_of_its_sidecar_are_joined(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(2), layout="converted")
    write_json(source / "instruction/episode_0000001.json", {"seen": ["B.", "", "B."], "unseen": ["C."]})
    convert(source, out, to="arrow,lerobot,lerobot-v21")
    for suffix in ("", "_lerobot", "_lerobot_v21"):
        assert stored(out / f"{NAME}{suffix}") == [
            {"episode_index": 0, "seen": [INSTRUCTION, "Another wording."], "unseen": ["An unseen wording."]},
            {"episode_index": 1, "seen": [INSTRUCTION, "Another wording.", "B."], "unseen": ["C."]},
        ]


def test_robommes_are_its_task_goals(robomme):
    assert stored(robomme.out / "VideoUnmask")[0]["seen"] == ["pick up the hidden cube", "find it"]


def test_a_changed_paraphrase_encodes_nothing(source, out):
    convert(source, out, to="arrow")
    write_json(source / "instruction/episode_0000002.json", {"unseen": ["New."]})
    assert convert(source, out, to="arrow").images == 0
    assert stored(out / NAME)[2]["unseen"] == ["New."]


@pytest.mark.parametrize("bad", ["x" * 9000, '["unclosed'])
def test_a_bad_paraphrase_costs_no_episode(tmp_path, out, bad):
    source = write_collection(tmp_path / "c", recordings(1), sidecars=False)
    replace_key(episode_file(source, 0), "instructions", lambda _: [INSTRUCTION, "Good.", bad])
    assert any("Only the paraphrases before it" in each for each in convert(source, out, to="arrow").notices)
    assert stored(out / NAME)[0]["seen"] == [INSTRUCTION, "Good."]


def test_a_bad_file_of_paraphrases_is_refused_or_costs_only_those(source, out):
    (source / "instruction/episode_0000001.json").write_text("{")
    with pytest.raises(DataError, match=r"episode_0000001\.json: not valid JSON"):
        convert(source, out)
    assert not out.exists()
    result = convert(source, out, skip_bad=True, to="arrow")
    assert (len(result.skipped), result.datasets[0].episodes) == (1, 3)
    assert [len(each["unseen"]) for each in stored(out / NAME)] == [1, 0, 1]
