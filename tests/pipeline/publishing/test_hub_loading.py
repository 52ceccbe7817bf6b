"""Published data in stock `datasets`, real LeRobot and our loaders."""

import os
import pickle
import re
import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import robomme_data
from robomme_data import DataError, Recent, UsageError
from tests.fixtures.recording import read_code
from tests.pipeline.publishing.stand_in_hub import READER, read_folder
from tests.running import NAME, convert, run_python

HEAD = "observation.images.cam_head"
READS_V21 = find_spec("lerobot") and version("lerobot").startswith("0.3")
LEROBOT_SUFFIX = "_lerobot_v21" if READS_V21 else "_lerobot"
TARGETS = "arrow,lerobot,lerobot-v21"


def codes_of(episodes):
    return [(episode.number, "cam_head", step) for episode in episodes for step in range(episode.rows)]


def source_codes(*numbers):
    """Of the `small` fixture."""
    return [(number, "cam_head", step) for number in numbers for step in range(20 + number)]


def stock_datasets():
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # that is another host's service
    return datasets


def list_runnable_examples(card):
    """The card's Python examples, without those for LeRobot v3.0 unless it is installed."""
    examples = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    has_lerobot = find_spec("lerobot") and not READS_V21
    return [code for code in examples if has_lerobot or "LeRobotDataset" not in code]


def in_datasets(repo_id, **options):
    rows = stock_datasets().load_dataset(repo_id, split="train", **options)
    return [read_code(np.asarray(row[HEAD])) for row in rows]


def streamed(repo_id):
    return in_datasets(repo_id, streaming=True)


def in_load_dataset(repo_id, **options):
    rows = robomme_data.load_dataset(repo_id, split="train", **options)
    return [read_code(np.asarray(row[HEAD])) for row in rows]


def in_windows(source, **options):
    windows = robomme_data.load_windows(source, Recent(frames=2, stride=3), cameras=["cam_head"], **options)
    return [read_code(sample[HEAD]) for sample in pickle.loads(pickle.dumps(windows))]  # as a worker gets it


def in_video_windows(repo_id):
    return in_windows(f"{repo_id}_lerobot")


def in_lerobot(repo_id):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    if READS_V21:  # 0.3.3 downloads over its earlier copy, and then reads the removed episodes too
        # The folders stay, since huggingface_hub 0.25 creates each of them only once in a process.
        for path in Path(os.environ["HF_LEROBOT_HOME"], repo_id + LEROBOT_SUFFIX).rglob("*.*"):
            if path.is_file():
                path.unlink()
    dataset = LeRobotDataset(repo_id + LEROBOT_SUFFIX, video_backend="pyav", force_cache_sync=True)
    frames = (dataset[index][HEAD] for index in range(len(dataset)))
    return [read_code((frame.permute(1, 2, 0) * 255).round().numpy()) for frame in frames]


@pytest.fixture
def versions(small, tmp_path):
    """Two output folders: one with episodes 0, 1 and 2, and one with episodes 0 and 2."""
    if not READS_V21:
        return small.out, small.shorter
    convert(small.source, tmp_path / "all", to=TARGETS)
    convert(small.source, tmp_path / "shorter", to=TARGETS, episodes="0,2")
    return tmp_path / "all", tmp_path / "shorter"


NEEDS_LEROBOT = pytest.mark.skipif(not find_spec("lerobot"), reason="needs lerobot")


@pytest.mark.parametrize(
    "readers",
    [
        pytest.param([in_windows, in_video_windows], id="windows", marks=pytest.mark.slow),
        pytest.param([in_datasets, streamed, in_load_dataset], id="datasets", marks=pytest.mark.slow),
        pytest.param(
            [in_lerobot, in_datasets],
            id="lerobot",
            marks=[NEEDS_LEROBOT, pytest.mark.lerobot, pytest.mark.oldest],
        ),
    ],
)
def test_every_reader_gets_each_frame_and_no_stale_row_after_a_republish(
    versions, hub, publish, client, user, readers
):
    def read_with_each():
        return [read(f"{user}/{NAME}") for read in readers]

    publish(versions[0], with_analysis=True)
    hub.requests.clear()
    assert client(read_with_each) == [source_codes(0, 1, 2)] * len(readers)
    assert not hub.requested("_analysis")
    publish(versions[1])
    assert client(read_with_each) == [source_codes(0, 2)] * len(readers)


@pytest.mark.slow
def test_a_revision_pins_all_three_loaders(small, hub, client, user):
    commits = []
    for name in (NAME, f"{NAME}_analysis"):
        repo = hub.add_folder(f"{user}/{name}", small.out / name)
        commits.append(repo.refs["main"])
        repo.commit(read_folder(small.shorter / name))
    rows, answers = commits
    repo_id = f"{user}/{NAME}"
    assert client(lambda: in_load_dataset(repo_id, revision=rows)) == source_codes(0, 1, 2)
    assert client(lambda: in_windows(repo_id, revision=rows)) == source_codes(0, 1, 2)
    assert client(lambda: len(robomme_data.load_analysis(repo_id, revision=answers).episodes)) == 3
    assert client(lambda: len(robomme_data.load_analysis(repo_id).episodes)) == 2
    both = [f"hf://datasets/{repo_id}@{rows}", repo_id]
    assert client(lambda: in_windows(both, episodes=[3, 2])) == source_codes(0, 2)
    with pytest.raises(DataError, match="has no revision 'v9'"):
        client(lambda: in_windows(repo_id, revision="v9"))


@pytest.fixture
def hosted(small, hub, user):
    """The three folders of `small` on the Hub, without the cost of `publish`."""
    for name in (NAME, f"{NAME}_lerobot", f"{NAME}_analysis"):
        repo = hub.add_folder(f"{user}/{name}", small.out / name)
        repo.refs["v3.0"] = repo.refs["main"]


@pytest.mark.slow
def test_only_the_chosen_episodes_are_fetched(small, hosted, hub, client, user):
    repo_id, episodes = f"{user}/{NAME}", small.episodes
    assert client(lambda: in_load_dataset(repo_id, episodes=[2])) == codes_of([episodes[2]])
    assert client(lambda: in_windows(repo_id, episodes=[0])) == codes_of([episodes[0]])
    shards = {f"data/chunk-000/episode-00000{number}.arrow" for number in (0, 2)}
    assert hub.downloaded(repo_id) == {"robomme.json", *shards}
    assert client(lambda: in_windows(f"{repo_id}_lerobot", revision="v3.0", episodes=[1])) == codes_of(
        [episodes[1]]
    )
    fetched = hub.downloaded(f"{repo_id}_lerobot") - {"robomme.json"}
    assert sorted(name.rpartition("/")[2] for name in fetched) == ["file-001.mp4", "file-001.parquet"]


def test_a_policy_loader_does_not_ask_for_the_answers_even_when_given_their_id(
    small, hosted, hub, client, user
):
    del hub.repos[f"{user}/{NAME}"]
    assert client(lambda: in_windows(f"{user}/{NAME}_analysis", episodes=[0])) == codes_of(small.episodes[:1])
    with pytest.raises(FileNotFoundError, match=f"as {user}/{NAME}\\. "):
        client(lambda: in_load_dataset(f"{user}/{NAME}_analysis"))
    assert not hub.requested("_analysis")


@pytest.mark.slow
def test_answers_from_the_hub_label_windows_and_fetch_pixels_only_on_demand(small, hosted, hub, client, user):
    repo_id = f"{user}/{NAME}"

    def first_label(source):
        labels = robomme_data.load_analysis(source)
        return robomme_data.load_windows(source, labels=labels, episodes=[0])[0]["label.subtask"]

    assert client(lambda: first_label(repo_id)) == first_label(small.out)
    assert len(hub.downloaded(repo_id)) == 2
    folder = client(lambda: robomme_data.load_analysis(repo_id).policy_folder)
    assert len(list(folder.glob("data/*/*.arrow"))) == len(small.episodes)


@pytest.mark.slow
@pytest.mark.lerobot
def test_the_code_on_a_published_card_runs_as_it_stands(small, hub, publish, client, user):
    publish(small.out, with_analysis=True)
    for folder in (NAME, f"{NAME}_analysis", f"{NAME}_lerobot"):
        card = hub.repos[f"{user}/{folder}"].files()["README.md"].decode()
        code = "".join(list_runnable_examples(card))
        client(lambda code=code: stock_datasets() and exec(code, {}))
        assert any(name.endswith((".arrow", ".parquet")) for name in hub.downloaded(f"{user}/{folder}"))


@pytest.mark.slow
def test_what_was_fetched_loads_offline(small, hub, client, user, hub_environment):
    hub.add_folder(f"{user}/{NAME}_lerobot", small.out / f"{NAME}_lerobot")
    client(lambda: in_windows(f"{user}/{NAME}", episodes=[1]))
    hub.requests.clear()
    code = f"""
from robomme_data import load_windows
print(len(load_windows("{user}/{NAME}", episodes=[1])[0]["action"]))
"""
    assert run_python(code, env=os.environ | hub_environment | {"HF_HUB_OFFLINE": "1"}).stdout == "1\n"
    assert not hub.requests


@pytest.mark.slow
def test_a_name_that_ends_like_a_kind_is_not_taken_for_a_sibling(small, out, publish, client, user):
    convert(small.source, out, to="arrow", name="cups", episodes="0")
    convert(small.source, out, to="arrow", name="cups_lerobot", episodes="1-2")
    publish(out, with_analysis=True)
    assert client(lambda: in_load_dataset(f"{user}/cups_lerobot")) == source_codes(1, 2)
    assert client(lambda: len(robomme_data.load_analysis(f"{user}/cups_lerobot").episodes)) == 2


@pytest.mark.slow
def test_missing_access_is_explained(small, publish, client, user):
    publish(small.out / NAME)
    publish(small.out / f"{NAME}_analysis", with_analysis=True, public=True)
    with pytest.raises(FileNotFoundError, match="hf auth login"):
        client(lambda: in_windows(f"{user}/{NAME}"), READER)
    with pytest.raises(DataError, match="is gated"):
        client(lambda: robomme_data.load_analysis(f"{user}/{NAME}"), READER)


def test_a_local_folder_comes_first_and_a_slip_in_it_stays_local(small, out, hub, client):
    shutil.copytree(small.out, out)
    assert client(lambda: in_windows(f"out/{NAME}", episodes=[0])) == source_codes(0)
    with pytest.raises(FileNotFoundError, match="no converted dataset"):
        client(lambda: in_windows("out/typo"))
    assert not hub.requests
    with pytest.raises(UsageError, match="revision is for a Hub id"):
        robomme_data.load_windows(out, revision="main")


@pytest.mark.slow
def test_local_windows_import_no_hub_client(small):
    code = f"""
import sys, robomme_data
robomme_data.load_windows({str(small.out / NAME)!r})[0]
print(sorted({{"huggingface_hub", "jinja2", "pandas"}} & set(sys.modules)))
"""
    assert run_python(code).stdout == "[]\n"
