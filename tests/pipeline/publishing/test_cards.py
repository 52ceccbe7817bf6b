"""Cards and Croissant files, here and as they go to the Hub."""

import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import yaml

from robomme_data import DataError, EpisodeData, Reader, UsageError, load_analysis
from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.pipeline.targets import TARGETS
from robomme_data.storage.cards.authorship import Authorship
from robomme_data.storage.cards.card import render_local_documents
from robomme_data.storage.cards.citations import find_address, list_citations
from robomme_data.storage.dataset import find_folders
from robomme_data.storage.manifest import Manifest, read_manifest
from tests.compatibility.conftest import format_1  # noqa: F401
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.lerobot import Take, write_lerobot
from tests.fixtures.recording import Recording
from tests.pipeline.publishing.test_hub_loading import list_runnable_examples
from tests.running import NAME, convert

FOLDERS = (NAME, f"{NAME}_lerobot", f"{NAME}_analysis")


@pytest.fixture(scope="module")
def mlcroissant():
    return pytest.importorskip("mlcroissant")


def header(card):
    return yaml.safe_load(card.split("---\n")[1])


def test_a_card_states_measured_facts_and_invents_no_licence(recall):
    rows = sum(episode.rows for episode in recall.episodes)
    for folder in (recall.out / name for name in FOLDERS):
        card = (folder / "README.md").read_text()
        assert f"4 episodes, {rows} rows" in card
        assert f"robomme-data fingerprint `{read_manifest(folder).fingerprint}`" in card
        assert "@article{chen2026rmbench" in card
        assert "license" not in header(card) | json.loads((folder / "croissant.json").read_bytes())
        assert ("holds the answers.**" in card) == ("Cue coverage" in card) == (folder.name == FOLDERS[2])
    assert "| sim | 50/3 | 1.2 to 9.0 |" in (recall.out / NAME / "README.md").read_text()


def test_a_card_has_the_hubs_metadata_and_the_chance_rate(recall):
    card = (recall.out / NAME / "README.md").read_text()
    assert header(card)["size_categories"] == ["n<1K"]
    assert {"RMBench", "RoboTwin"} <= set(header(card)["tags"])
    assert "[RMBench](https://arxiv.org/abs/2603.01229)" in card
    assert "succeeds in 16.7% of episodes" in card


def render_card(folder, specs=(), **changes):
    """The card that this folder would have if these facts about its dataset were different."""
    manifest = read_manifest(folder)
    info = manifest.dataset.model_copy(update=changes)
    description = TARGETS[manifest.kind].describe(SimpleNamespace(info=info, specs=specs))
    return render_local_documents(manifest.kind, description, {}, Authorship())["README.md"].decode()


@pytest.mark.parametrize(
    ("rows", "category"), [(999, "n<1K"), (1000, "1K<n<10K"), (145_885, "100K<n<1M"), (10**6, "1M<n<10M")]
)
def test_the_size_category_follows_the_rows(recall, rows, category):
    episode = replace(read_manifest(recall.out / NAME).dataset.episodes[0], length=rows)
    assert header(render_card(recall.out / NAME, episodes=(episode,)))["size_categories"] == [category]


def test_a_caveat_is_only_on_the_cards_that_it_applies_to(recall):
    folder = recall.out / NAME
    info = read_manifest(folder).dataset
    first = info.episodes[0]
    spec = load_analysis(folder).specs[NAME]
    only_head = info.features.with_cameras(["cam_head"])
    facts = {"episodes": (first, replace(first, content="other")), "features": only_head, "specs": [spec]}
    changes_by_caveat = {
        "differ in length": {"episodes": (first, replace(first, content="other", length=9))},
        "2 episodes hold 1 distinct recording": {"episodes": (first, first)},
        "other cameras may miss it": {"features": info.features},
        "no such camera": {"features": info.features.with_cameras(["cam_left_wrist"])},
        "lasts only 1 step": {"specs": [spec.model_copy(update={"cue_steps_at_evaluation": 1})]},
    }
    for caveat, changes in changes_by_caveat.items():
        card = render_card(folder, **facts | changes)
        assert [text for text in changes_by_caveat if text in card] == [caveat]


def test_a_card_says_what_an_action_is(recall):
    folder = recall.out / FOLDERS[1]
    schema = read_manifest(folder).dataset.features
    words_by_type = {
        "absolute": "an absolute target",
        "joint_delta": "**a change of the joints**",
        "pose_delta": "**a change of the end effector's pose**",
        "delta": "**a change**",
        "unknown": "whether an action is a target",
    }
    for action_type, words in words_by_type.items():
        card = render_card(folder, features=replace(schema, action_type=action_type))
        assert [text for text in words_by_type.values() if text in card] == [words]
        assert ("action_is_pad" in card) == ("delta" in action_type)


def test_every_benchmark_with_a_spec_has_a_citation_and_an_address():
    for benchmark in {spec.benchmark for spec in list_built_in_specs()}:
        assert list_citations([benchmark])[0].count("@") == 1
        assert find_address(benchmark).startswith("https://")


@pytest.mark.slow
@pytest.mark.lerobot
def test_the_code_on_a_local_card_runs_as_it_stands(small, robomme, monkeypatch):
    for card in [*small.out.glob("*/README.md"), *robomme.out.glob("*/README.md")]:
        monkeypatch.chdir(card.parent.parent)
        examples = list_runnable_examples(card.read_text())
        assert len(examples) >= (1 if "_analysis" in card.parent.name else 2)
        for code in examples:
            exec(code, {})


@pytest.mark.slow
def test_cue_coverage_counts_the_episodes_on_each_clock(tmp_path, out):
    episodes = [Recording(number, captures, ("cam_head",)) for number, captures in enumerate((21, 400))]
    convert(write_collection(tmp_path / "c", episodes), out, to="arrow")
    tables = load_analysis(out).episodes
    short, long = tables["recall_start"] - tables["cue_stop"]
    assert 20 * 50 / 3 < long < 15 * 30
    card = (out / FOLDERS[2] / "README.md").read_text()
    assert f"{short} to {long} rows lie between" in card
    assert "| `Recent(seconds=20)` | 1 of 2 | 1 of 2 | 2 of 2 |" in card
    assert "seconds=60" not in card  # It misses nothing, so only the longest window that does is shown.


@pytest.mark.slow
def test_publishing_fills_in_ids_and_links_and_leaves_the_prose_alone(
    small, out, tmp_path, hub, publish, user
):
    prose = f'Mine, with {{{{ braces }}}}.\n\n```python\nload_dataset("{NAME}")\n```\n'
    prose += "<!-- siblings -->\n<!-- /author -->\n\n## Load\n\n## Task\n<!-- /siblings -->\n\u202eEnd."
    (tmp_path / "prose.md").write_text(prose, encoding="utf-8")
    convert(small.source, out, card="prose.md", license="mit", episodes="0")
    publish(out)
    arrow, lerobot = (hub.repos[f"{user}/{name}"].files()["README.md"].decode() for name in FOLDERS[:2])
    assert header(arrow)["license"] == "mit"
    assert prose in arrow
    assert f'load_dataset("{user}/{NAME}", split="train"' in arrow
    assert f'LeRobotDataset("{user}/{NAME}_lerobot")\n' in lerobot
    assert f'load_dataset("{user}/{NAME}", split="train"' in lerobot
    assert "the folder that holds this one" not in arrow + lerobot
    assert re.findall(r"\]\((http:.*?)\)", arrow) == [f"{hub.url}/datasets/{user}/{NAME}_lerobot"]
    publish(out, with_analysis=True)
    assert f"/{NAME}_analysis): the answers" in hub.repos[f"{user}/{NAME}"].files()["README.md"].decode()


@pytest.mark.slow
def test_cards_of_format_1_name_hub_ids_and_keep_the_rest(format_1, hub, publish, user):  # noqa: F811
    publish(str(format_1.out), with_analysis=True)
    assert len(hub.repos) == 10
    for folder in find_folders(format_1.out):
        repo_id, local = f"{user}/{folder.path.name}", (folder.path / "README.md").read_text()
        card = hub.repos[repo_id].files()["README.md"].decode()
        named = re.findall(r'(?:load_\w+\(|LeRobotDataset\(|repo_id=|root=)"(.*?)"', card)
        assert named[0] == repo_id
        assert set(named) <= set(hub.repos)
        assert "root=" not in card
        assert "the folder that holds this one" not in card
        hosted = Manifest.model_validate_json(hub.repos[repo_id].files()["robomme.json"])
        assert (hosted.fingerprint == folder.manifest.fingerprint) == (folder.kind != "analysis")
        local = local.replace(folder.manifest.fingerprint, hosted.fingerprint)
        assert card.startswith(local[: local.index("## Load")])
        assert local[local.index("## Task") : local.index("<!-- siblings -->")] in card
        assert card.endswith(local[local.index("<!-- /siblings -->") :])


@pytest.mark.slow
def test_renamed_folders_and_a_downloaded_copy_get_the_ids_that_they_go_to(small, out, hub, publish, user):
    for name, renamed in zip(FOLDERS[:2], ("rows", "videos"), strict=True):
        shutil.copytree(small.out / name, out / renamed)
    publish(out, allow_unscanned=True)
    files = hub.repos[f"{user}/videos"].files()
    assert f'LeRobotDataset("{user}/videos")' in files["README.md"].decode()
    assert f'load_dataset("{user}/rows", split="train"' in files["README.md"].decode()
    for name in ("README.md", "croissant.json", "robomme.json"):
        (out / "videos" / name).write_bytes(files[name])
    publish((out / "videos").rename(out / "copy"), allow_unscanned=True)
    card = hub.repos[f"{user}/copy"].files()["README.md"].decode()
    assert re.findall(rf"{user}/(\w+)", card) == [
        "copy",
        "copy",
    ]  # It names no sibling, since none was published.


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b"\xff\xfe", "not UTF-8"), (b"---\nlicense: mit\n---\nText", "YAML header")],
)
def test_unusable_prose_is_refused_before_any_work(small, out, tmp_path, content, message):
    if content:
        (tmp_path / "prose.md").write_bytes(content)
    with pytest.raises(DataError, match=rf"prose\.md: .*{message}"):
        convert(small.source, out, card="prose.md")
    assert not out.exists()


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("apache2", "Did you mean apache-2.0?"),
        ("Apache License 2.0", "Did you mean apache-2.0?"),
        ("CC BY", "Did you mean cc-by-4.0?"),
        ("cc-by-nc", "Did you mean cc-by-nc-4.0?"),
        ("cc0", "Did you mean cc0-1.0?"),
        ("GPLv3", "Did you mean gpl-3.0?"),
        ("mit license", "Did you mean mit?"),
        ("mit\nviewer: false", "such as cc-by-4.0"),
        ("", "such as cc-by-4.0"),
    ],
)
def test_a_licence_that_the_hub_does_not_know_is_refused_before_any_work(small, out, given, advice):
    with pytest.raises(UsageError, match=re.escape(advice)):
        convert(small.source, out, license=given)
    assert not out.exists()


def test_a_card_says_which_of_action_and_observation_comes_first(recall, robomme):
    for out, pairing in ((recall.out, "observation_first"), (robomme.out, "action_first")):
        cards = [path for path in out.glob("*/README.md") if "_analysis" not in path.parent.name]
        assert [re.findall(r"`(\w+_first)`", card.read_text()) for card in cards] == [[pairing]] * 2
        for card in cards:
            is_told = "after the row's action" in card.with_name("croissant.json").read_text()
            assert is_told == (pairing == "action_first")


def test_the_lerobot_card_names_the_release_that_streams_it(recall):
    assert (
        "`StreamingLeRobotDataset` needs lerobot 0.7.1" in (recall.out / FOLDERS[1] / "README.md").read_text()
    )


@pytest.mark.slow
def test_hidden_characters_are_spelled_out_in_every_document(tmp_path, out):
    hidden = "\x1b\x07\x7f\x9b\u202e\u2066\u200f\ufeff\U000e0041"
    text = f"Lift{hidden}[2J the \u0645\u06cc\u200c\u0631\u0648\u062f cup"
    source = write_collection(tmp_path / "c", recordings(1, cameras=("cam_head",), instruction=text))
    edit_json(source / "scene_info.json", lambda scenes: scenes["episode_0"].update({f"field{hidden}": 1}))
    escaped = "".join(f"\\U{ord(character):08x}" for character in hidden)
    (tmp_path / "spec.toml").write_text(f'name = "cups"\nbenchmark = "B{escaped}"\nremember = "R{escaped}"')
    convert(source, out, preset="openpi,groot,mem0", task_spec="spec.toml")
    for folder in find_folders(out):
        # A name reaches the documents by the same way, whatever the converter allows in one.
        renamed = folder.info.model_copy(update={"name": f"a{hidden}\nb"})
        written = {name: (folder.path / name).read_bytes() for name in ("README.md", "croissant.json")}
        versions = [written]
        if folder.kind != "analysis":
            description = TARGETS[folder.kind].describe(SimpleNamespace(info=renamed, specs=[]))
            versions.append(render_local_documents(folder.kind, description, {}, Authorship()))
        for version in versions:
            card, croissant = version["README.md"].decode(), json.loads(version["croissant.json"])
            assert not set(hidden) & set(
                card + header(card)["pretty_name"] + croissant["name"] + croissant["citeAs"]
            )
            assert "u202e" in card
    assert text[-10:] in (out / "cups" / "README.md").read_text(encoding="utf-8")
    assert read_manifest(out / "cups").dataset.tasks == [text]


def test_a_long_instruction_is_shortened_on_the_card_alone(tmp_path, out):
    text = "Stack the cups. " * 199 + "Then stop."
    convert(write_collection(tmp_path / "c", recordings(1, instruction=text)), out, to="arrow")
    [quoted] = re.findall(r"^> (.*)", (out / NAME / "README.md").read_text(), re.MULTILINE)
    assert quoted == f"{text[:600]}... (shortened from 3,194 characters)"
    assert read_manifest(out / NAME).dataset.tasks == [text]


@pytest.mark.slow
def test_mlcroissant_accepts_every_file_here_and_on_the_hub(small, robomme, hub, publish, mlcroissant):
    publish(small.out, with_analysis=True)
    local = [
        json.loads(path.read_bytes())
        for out in (small.out, robomme.out)
        for path in out.glob("*/croissant.json")
    ]
    hosted = [json.loads(repo.files()["croissant.json"]) for repo in hub.repos.values()]
    assert (len(local), [each["url"] for each in hosted]) == (
        6,
        [f"{hub.url}/datasets/{name}" for name in hub.repos],
    )
    for document in local + hosted:
        metadata = mlcroissant.Dataset(document).metadata
        assert metadata.data_use_cases
        assert metadata.data_limitations
        assert not metadata.personal_sensitive_information
        # It misses only what no file tells.
        warnings = [
            text for text in metadata.issues.warnings if not re.search("license|datePublished|version", text)
        ]
        assert not warnings


@pytest.mark.slow
def test_mlcroissant_reads_the_parquet_rows(small, mlcroissant):
    def records(folder, name):
        return list(mlcroissant.Dataset(small.out / folder / "croissant.json").records(name))

    rows = records(FOLDERS[1], "default")
    assert len(rows) == sum(episode.rows for episode in small.episodes)
    assert rows[3]["default/action"] == pytest.approx(small.episodes[0].vectors()[4].tolist())
    orders = [
        [color.decode() for color in row["episodes/cue_order"]] for row in records(FOLDERS[2], "episodes")
    ]
    assert orders == [episode.cue_order for episode in small.episodes]


def test_croissant_discloses_a_corrected_colour_order(tmp_path, out):
    convert(write_collection(tmp_path / "c", recordings(2), layout="classic"), out, to="arrow")
    document = json.loads((out / NAME / "croissant.json").read_bytes())
    assert any(
        "2 episodes, frames with red and blue" in text for text in document["rai:dataPreprocessingProtocol"]
    )


class WithDemonstration(Reader):
    suffixes = (".take",)

    def episodes(self, files):
        return [0]

    def open(self, files, number):
        cameras = {"top": partial(Recording().frame, "cam_head")}
        rows = Recording().values(3, 0)
        return nullcontext(
            EpisodeData(fps=10, state=rows, action=rows + 1, cameras=cameras, demonstration_steps=4)
        )


def told_in(out):
    """The card and the Croissant file of each folder."""
    paths = [path for name in ("README.md", "croissant.json") for path in out.glob(f"*/{name}")]
    assert len(paths) == 6
    return [path.read_text().replace('\\"', '"') for path in paths]


@pytest.mark.slow
def test_documents_tell_what_the_source_was_and_cite_no_other_benchmark(robomme, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/a.take").touch()
    convert(tmp_path / "own", tmp_path / "from reader", reader=WithDemonstration())
    watched = [Take(0, 9, columns={"is_demo": [True] * 4 + [False] * 5})]
    convert(write_lerobot(tmp_path / "drawer", watched), tmp_path / "from lerobot")
    for out, origin in (
        (robomme.out, 'HDF5 files, with the layout "RoboMME"'),
        (tmp_path / "from lerobot", 'a LeRobot dataset, with the layout "LeRobot v3.0"'),
        (tmp_path / "from reader", "the author's files, read by their own code"),
    ):
        assert all(folder.info.features.has_video_demo for folder in find_folders(out))
        for text in told_in(out):
            assert f"robomme-data converted it from {origin}." in text
            assert ("HDF5" in text) == (out == robomme.out)
            assert ("dai2026robomme" in text) == (out == robomme.out)
