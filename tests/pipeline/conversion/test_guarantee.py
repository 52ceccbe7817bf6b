"""Nothing but the recordings, instructions, name and options changes a byte of a policy folder."""

import shutil

import h5py
import pyarrow.parquet as pq
import pytest

import robomme_data
from robomme_data import load_analysis, load_windows
from tests.fixtures.archives import pack
from tests.fixtures.collections import WRITERS, edit_json, episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import INSTRUCTION, Recording
from tests.running import NAME, convert, digests, replace_key, with_row
from tests.storage.folders import EVERY_FOLDER

PLANTED = "PLANTED-ANSWER"
SPARE_WORDINGS = {"converted": "Another wording.", "robomme": "find it"}  # that these fixtures always hold


def policy_digests(out, name=NAME):
    folders = [
        path for path in sorted(out.glob(f"{name}*")) if not path.name.endswith(("_analysis", "_labelled"))
    ]
    assert len(folders) >= 2
    return list(map(digests, folders))


def change_answers(root):
    def change(content):
        for scene in content.values():
            scene.update(cue_order=scene["cue_order"][::-1], color_slots=PLANTED, extra={PLANTED: 1})

    edit_json(root / "scene_info.json", change)


def change_annotations(root):
    edit_json(root / "language_annotation.json", lambda content: content.update(episode_1=[[PLANTED, 3]]))


def change_seeds(root):
    (root / "seed.txt").write_text("7 8 9")


def delete_sidecars(root):
    for name in ("scene_info.json", "language_annotation.json", "seed.txt"):
        (root / name).unlink()


def add_unknown_fields(root):
    with h5py.File(episode_file(root, 1), "r+") as file:
        file.attrs.update(cue_order=PLANTED, source_path=f"/{PLANTED}")
        for key in (
            "subtasks",
            "answer",
            "state/cue",
            "action/left_hint",
            "vision/cam_head/note",
            "vision/hint/text",
        ):
            file[key] = PLANTED


def break_annotations(root):
    edit_json(root / "language_annotation.json", lambda content: content.update(episode_0=[[PLANTED, 999]]))
    (root / "scene_info.json").write_text("{")


def move_into_a_tree(root):
    return shutil.move(root, root.parent / "data" / "demo_randomized" / PLANTED / "aloha_agilex")


def change_every_label_and_path(root):
    for change in (change_answers, change_annotations, change_seeds, add_unknown_fields):
        change(root)
    return move_into_a_tree(root)


@pytest.mark.parametrize(
    "instruction",
    [
        INSTRUCTION,
        pytest.param("Recognised by its scene alone.", marks=pytest.mark.slow),
        pytest.param("", marks=pytest.mark.slow),
    ],
    ids=["known", "unknown", "none"],
)
def test_a_mutation_changes_only_the_analysis_folder(tmp_path, instruction):
    root, episodes = tmp_path / "collection", recordings(2, instruction=instruction)
    options = {"name": NAME, "fps": 30, "crf": 25, "license": "mit", **EVERY_FOLDER}
    convert(write_collection(root, episodes), tmp_path / "before", **options)
    for mutate in (change_every_label_and_path, delete_sidecars, break_annotations):
        if mutate is break_annotations:  # Mem-0's folder holds labels, and is refused without them
            options |= {"preset": "openpi,groot", "skip_bad": True}
        after = tmp_path / mutate.__name__
        convert(mutate(write_collection(root, episodes)) or root, after, **options)
        assert policy_digests(after) == policy_digests(tmp_path / "before")
        assert digests(after / f"{NAME}_analysis") != digests(tmp_path / f"before/{NAME}_analysis")


def write_task(folder, layout, captures):
    """Without an instruction, which is when a converter is tempted to make one from a label or a path."""
    if layout != "robomme":
        episodes = recordings(2, instruction="", captures=captures, cameras=("cam_head",))
        return write_collection(folder, episodes, layout=layout)
    folder.mkdir(parents=True)
    episodes = [Recording(number, captures - 13, ("front", "wrist"), instruction="") for number in range(2)]
    write_robomme(folder / f"record_dataset_{folder.name}.h5", episodes)
    return folder


def change_every_label(folder):
    for path in folder.glob("*.h5"):
        replace_key(path, "episode_0/setup/seed", lambda _: 7)
        replace_key(path, "episode_1/timestep_5/info/simple_subgoal", lambda _: PLANTED)
    if (folder / "data").exists():
        (folder / "scene_info.json").unlink()
        change_annotations(folder)
        change_seeds(folder)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("native", {"blind_key": "k"}),
        *(pytest.param(layout, {}, marks=pytest.mark.slow) for layout in [*WRITERS, "robomme"]),
    ],
)
def test_neither_labels_nor_paths_nor_packing_change_a_merged_dataset(tmp_path, layout, options):
    for name, captures in (("blue_first", 21), ("red_first", 22)):
        write_task(tmp_path / "before" / name, layout, captures)
    for name, captures, suffix in (("z_renamed", 21, ".zip"), ("a_renamed", 22, ".tar.gz")):
        change_every_label(folder := write_task(tmp_path / "changed" / name, layout, captures))
        pack(folder, tmp_path / f"after/{name}{suffix}")
    found = []
    for source in ("before", "after"):
        convert(tmp_path / source, tmp_path / f"{source}_out", merge="both", **options)
        found.append(policy_digests(tmp_path / f"{source}_out", "both"))
    assert found[0] == found[1]
    assert load_windows(tmp_path / "after_out")[0]["task"] == SPARE_WORDINGS.get(layout, "both")
    assert "a_renamed" in set(load_analysis(tmp_path / "after_out").episodes.task_name)


@pytest.mark.parametrize("layout", ["classic", "robomme"])
@pytest.mark.slow
def test_neither_labels_nor_paths_nor_packing_change_a_blinded_dataset(tmp_path, layout):
    change_every_label(changed := write_task(tmp_path / "red_first", layout, 21))
    sources = write_task(tmp_path / "blue_first", layout, 21), pack(changed, tmp_path / "red_first.tar.xz")
    for place, source in enumerate(sources):
        convert(source, tmp_path / str(place), name="one", blind_key="k")
    assert policy_digests(tmp_path / "0", "one") == policy_digests(tmp_path / "1", "one")


def test_two_paths_that_give_one_name_give_one_instruction(tmp_path):
    for place, path in enumerate(("lift_pot/demo_randomized", "lift_pot_demo_randomized")):
        source = write_collection(tmp_path / path, recordings(1, instruction=""), sidecars=False)
        convert(source, tmp_path / str(place), to="arrow")
        assert load_windows(tmp_path / f"{place}/lift_pot_demo_randomized")[0]["task"] == "lift pot"


@pytest.mark.slow
def test_a_change_to_a_recording_does_show(source, tmp_path):
    convert(source, tmp_path / "before", **EVERY_FOLDER)
    replace_key(episode_file(source, 1), "action/left_ee_joint_states", with_row(3, 0.123))
    convert(source, tmp_path / "after", **EVERY_FOLDER)
    pairs = zip(policy_digests(tmp_path / "before"), policy_digests(tmp_path / "after"), strict=True)
    assert all(before != after for before, after in pairs)


@pytest.mark.slow
def test_the_number_of_workers_changes_nothing(recall, out):
    robomme_data.convert(recall.source, out, workers=2)
    assert digests(out) == digests(recall.out)


def test_robommes_labels_change_only_the_analysis_folder(tmp_path):
    path = tmp_path / "release" / "record_dataset_BinFill.h5"
    path.parent.mkdir()
    write_robomme(path, [robomme_recording()])
    convert(path, tmp_path / "before", preset="openpi,groot")
    with h5py.File(path, "r+") as file:
        labels = []
        file.visit(labels.append)
        for key in labels:
            if any(
                word in key for word in ("subgoal", "choice", "waypoint", "completed", "seed", "difficulty")
            ):
                del file[key]
    convert(path, tmp_path / "after", preset="openpi,groot")
    assert policy_digests(tmp_path / "after", "BinFill") == policy_digests(tmp_path / "before", "BinFill")
    assert digests(tmp_path / "after/BinFill_analysis") != digests(tmp_path / "before/BinFill_analysis")


def test_no_planted_text_or_path_is_in_a_policy_folder_even_decompressed(source, out):
    for mutate in (change_answers, change_annotations, add_unknown_fields):
        mutate(source)
    convert(source, out, **EVERY_FOLDER)

    def contents(folder):
        files = [path for path in folder.rglob("*") if path.is_file()]
        tables = [
            str(pq.read_table(path).to_pydict()).encode() for path in files if path.suffix == ".parquet"
        ]
        return b"".join([*(path.read_bytes() for path in files), *tables])

    for secret in (PLANTED, str(source), "Place the red block", "cue_order"):
        assert secret.encode() in contents(out / f"{NAME}_analysis")
        for suffix in ("", "_lerobot", "_lerobot_v21", "_openpi", "_groot"):
            assert secret.encode() not in contents(out / f"{NAME}{suffix}")
