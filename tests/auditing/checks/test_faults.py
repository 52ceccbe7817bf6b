"""Each check fails on the fault that it is for, and clean collections pass."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from robomme_data import audit
from robomme_data.auditing.report import CheckOutcome
from tests.auditing.generator import (
    ORDERS,
    RECALL_SPEC,
    Episode,
    convert_swapped,
    converted,
    fair_episodes,
    write_episodes,
)
from tests.auditing.simulation import ITEMS
from tests.fixtures.collections import write_json
from tests.fixtures.recording import INSTRUCTION
from tests.running import convert

SLOT_ORDERS = list(permutations(range(3)))


def failures(folder, episodes, **options):
    converted(folder, episodes, **options)
    (dataset,) = audit(folder / "out").datasets
    assert CheckOutcome.SKIPPED not in {verdict.outcome for verdict in dataset.verdicts}
    return {each.check: each.detail for each in dataset.verdicts if each.outcome is CheckOutcome.FAILED}


def planted(folder, fault, count=30):
    episodes = fair_episodes(1, count)
    return failures(folder, [replace(each, **fault(each, number)) for number, each in enumerate(episodes)])


@pytest.mark.slow
def test_a_clean_collection_raises_no_alarm_and_no_shortcut_is_called_absent(card):
    (dataset,) = audit(card.folder.path).datasets
    assert {verdict.outcome for verdict in dataset.verdicts}.isdisjoint({"FAIL", "skipped"})
    table = dataset.tables["shortcuts"]
    assert len(table) == 10
    assert set(table["finding"]) == {"not detected at n=50"}
    assert table["p_corrected"].min() == pytest.approx(min(1, 10 * table["p_value"].min()))


@pytest.mark.slow
def test_a_test_that_would_miss_the_fault_is_undecided(tmp_path):
    converted(tmp_path, fair_episodes(1, 12))
    found = {each.check: each for each in audit(tmp_path / "out").datasets[0].verdicts}
    for check in ("balance: first item's slot", "balance: cue order by layout"):
        assert found[check].outcome is CheckOutcome.UNDECIDED
        assert "at n=12, the test has only a" in found[check].detail
    assert found["shortcut: state"].outcome is CheckOutcome.UNDECIDED
    assert "misses a planted shortcut" in found["shortcut: state"].detail
    assert found["shortcut: instruction"].outcome is CheckOutcome.PASSED  # it never varies


@pytest.mark.slow
@pytest.mark.parametrize(("items", "counts"), [(3, [2] * 4 + [3, 1]), (7, 50)])
def test_an_instruction_that_spells_out_the_order_of_any_items(tmp_path, out, items, counts):
    rng, orders = np.random.default_rng(0), list(permutations(ITEMS[:items]))
    drawn = rng.integers(len(orders), size=counts) if counts == 50 else np.repeat(range(6), counts)
    orders = [orders[each] for each in rng.permutation(drawn)]
    texts = [f"Stack {', '.join(order)}. Scene {number}." for number, order in enumerate(orders)]
    episodes = [Episode(ORDERS[0], ORDERS[0], instruction=text) for text in texts]
    source = write_episodes(tmp_path / "source", episodes)
    write_json(source / "scene_info.json", {f"episode_{n}": {"stack": each} for n, each in enumerate(orders)})
    (tmp_path / "spec.toml").write_text(
        f'name = "a"\n[answer]\norder = "stack"\nitems = {list(ITEMS[:items])}'
    )
    convert(source, out, to="arrow", task_spec=tmp_path / "spec.toml")
    (failed,) = [each for each in audit(out).datasets[0].verdicts if each.outcome is CheckOutcome.FAILED]
    assert failed.check == "shortcut: instruction"
    assert failed.detail.startswith(f"cue order detected at n={len(orders)}: ")


@pytest.mark.slow
def test_an_instruction_that_names_the_order(tmp_path):
    found = planted(
        tmp_path, lambda each, n: {"instruction": f"{INSTRUCTION} {', '.join(each.order)} ({n})."}, 50
    )
    assert list(found) == ["shortcut: instruction"]
    assert found["shortcut: instruction"].startswith("cue order detected at n=50: it is predicted in 100% of")


@pytest.mark.slow
def test_an_instruction_that_names_one_position(tmp_path):
    found = planted(tmp_path, lambda each, _: {"instruction": f"{INSTRUCTION} End on {each.order[2]}."})
    assert "detected at n=30: position 3 is predicted in 100% of held-out" in found["shortcut: instruction"]


@pytest.mark.slow
def test_a_constant_answer(tmp_path):
    found = planted(tmp_path, lambda *_: {"order": ORDERS[3]}, 10)
    assert "bias detected at n=10" in found["balance: cue orders"]


@pytest.mark.slow
def test_a_layout_that_fixes_the_cue(tmp_path):
    found = planted(tmp_path, lambda each, _: {"order": ORDERS[(ORDERS.index(each.layout) + 1) % 6]})
    assert "a guess gets 100% right" in found["balance: cue order by layout"]
    assert "cue order is visible when the policy decides" in found["hidden at decision"]
    assert "balance: cue orders" not in found


@pytest.mark.slow
def test_a_first_block_that_always_starts_in_one_slot(tmp_path):
    def fault(each, number):
        return {"order": (each.layout[0], *each.layout[1:][:: 1 if number % 7 < 4 else -1])}

    assert "balance: first item's slot" in planted(tmp_path, fault, 24)


@pytest.mark.slow
def test_length_set_by_slot_order_though_not_by_cue_order(tmp_path):
    found = planted(tmp_path, lambda each, _: {"recall": 4 + 6 * SLOT_ORDERS.index(each.slot_order)})
    assert list(found) == ["shortcut: length"]
    assert found["shortcut: length"].startswith("slot order detected at n=30")
    assert "cue order" not in found["shortcut: length"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clue", "fault"),
    [
        (
            "segment counts",
            lambda each, _: {"gap": (n := 4 + 2 * ORDERS.index(each.order)), "recall": 20 - n},
        ),
        ("episode number", lambda _, number: {"order": ORDERS[number % 6]}),
        ("state", lambda each, _: {"lean": 0.03 * ORDERS.index(each.order)}),
    ],
)
def test_a_clue_that_gives_the_order_away(tmp_path, clue, fault):
    assert list(planted(tmp_path, fault)) == [f"shortcut: {clue}"]


@pytest.mark.slow
def test_a_faint_glint_that_shows_one_item_of_the_order(tmp_path):
    found = planted(tmp_path, lambda each, _: {"glint": each.order[0]})
    assert list(found) == ["hidden at decision"]
    assert "position 1 is read in 100% of 30 held-out scenes" in found["hidden at decision"]


def test_swapped_colours(tmp_path):
    report = audit(convert_swapped(tmp_path, fair_episodes(1, 6)), task_spec=RECALL_SPEC)
    found = {each.check: each.detail for each in report.verdicts if each.outcome is CheckOutcome.FAILED}
    assert list(found) == ["pixels against labels"]
    assert "in 6 of 6 episodes read. Convert again with --color-order bgr." in found["pixels against labels"]


def test_one_wrong_label_does_not_blame_the_colour_order(tmp_path):
    found = planted(tmp_path, lambda _, n: {"order": ORDERS[0], "shown": ORDERS[5]} if n == 2 else {}, 6)
    assert found["pixels against labels"].startswith("episode 2 shows blue green red, and is labelled red")
    assert "--color-order" not in found["pixels against labels"]
