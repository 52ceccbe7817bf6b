"""`load_dataset` with `split`, `columns` and `streaming`, compared with stock `datasets`."""

# ruff: noqa: F811 - The fixtures of the stand-in Hub are imported.

import inspect
import pickle
from itertools import islice

import datasets
import numpy as np
import pyarrow as pa
import pytest
from datasets.distributed import split_dataset_by_node

from robomme_data import DataError, UsageError, load_dataset
from tests.fixtures.collections import episode_file
from tests.fixtures.recording import read_code
from tests.pipeline.publishing.conftest import (  # noqa: F401
    client,
    client_process,
    hub,
    hub_environment,
    running_hub,
    user,
)
from tests.pipeline.publishing.stand_in_hub import read_folder
from tests.running import NAME, convert, digests

HEAD = "observation.images.cam_head"
INDEX_COLUMNS = ["episode_index", "frame_index"]
# The episodes have 20, 21, 22 and 150 rows. The record batches of the last start at 63, 127 and 191.
SPLITS = [
    "train[:10]",
    "train[15:45]",
    "train[-30:]",
    "train[100:200]",
    "train[127:191]",
    "train[:1000]",
    "train[:10%]",
    "train[33%:67%]",
    "train[-15%:]",
    "train[50%:52%](pct1_dropremainder)",
    "train[:0%]+train[90%:]",
    "train[200:]+train[:5]+train[3:8]",
    "train+train",
    "all",
    datasets.Split.TRAIN,
    datasets.ReadInstruction("train", from_=10, to=20, unit="%"),
]
BOTH_MODES = pytest.mark.parametrize("streaming", [False, True])


def list_steps(rows):
    return [(row["episode_index"], row["frame_index"]) for row in rows]


def list_all_steps(recall):
    return [(index, step) for index, episode in enumerate(recall.episodes) for step in range(episode.rows)]


@BOTH_MODES
def test_every_split_has_the_rows_that_stock_datasets_gives(recall, streaming):
    expected = datasets.load_dataset(str(recall.out / NAME), split=SPLITS)
    loaded = load_dataset(recall.out, split=SPLITS, columns=INDEX_COLUMNS, streaming=streaming)
    for split, ours, stock in zip(SPLITS, loaded, expected, strict=True):
        assert list_steps(ours) == list_steps(stock.select_columns(INDEX_COLUMNS)) != [], split


@BOTH_MODES
def test_rows_have_the_values_and_types_of_stock_datasets(robomme, streaming):
    stock = datasets.load_dataset(str(robomme.out / "VideoUnmask"), split="train[12:16]")
    ours = load_dataset(robomme.out, split="train[12:16]", streaming=streaming)
    assert ours.features == stock.features
    np.testing.assert_equal(list(ours.with_format("numpy")), list(stock.with_format("numpy")))


@pytest.mark.parametrize(
    ("streaming", "dict_class"), [(False, datasets.DatasetDict), (True, datasets.IterableDatasetDict)]
)
def test_a_dict_of_splits_counts_the_rows_of_the_chosen_episodes(recall, streaming, dict_class):
    splits = {"fit": "train[:23]", "held_out": "train[-1:]"}
    loaded = load_dataset(recall.out, split=splits, episodes=[2, 0], columns=HEAD, streaming=streaming)
    assert isinstance(loaded, dict_class)
    assert [read_code(row[HEAD]) for row in loaded["fit"]][-2:] == [(2, "cam_head", 21), (0, "cam_head", 0)]
    assert [read_code(row[HEAD]) for row in loaded["held_out"]] == [(0, "cam_head", 19)]
    assert list(load_dataset(recall.out, streaming=streaming)) == ["train"]


@BOTH_MODES
def test_columns_keep_their_order_and_reach_a_worker(source, out, streaming):
    convert(source, out, to="arrow")
    rows = load_dataset(NAME, split="train[19:21]", columns=("task", HEAD, "action"), streaming=streaming)
    sent = pickle.dumps(rows)
    for copy in (rows, pickle.loads(sent)):
        assert list(next(iter(copy))) == copy.column_names == ["task", HEAD, "action"]
        assert [read_code(row[HEAD]) for row in copy] == [(0, "cam_head", 19), (1, "cam_head", 0)]

    episode_file(source, 0).unlink()
    convert(source, out, to="arrow", overwrite=True)
    with pytest.raises(DataError, match="changed since it was loaded"):
        pickle.loads(sent)


def test_the_cached_result_of_map_belongs_to_one_choice_of_rows(recall):
    def count_columns(row):
        return {"count": len(row)}

    choices = [("train[:3]", INDEX_COLUMNS), ("train[1:4]", INDEX_COLUMNS), ("train[1:4]", "frame_index")]
    first_rows = [
        load_dataset(recall.out, split=split, columns=columns).map(count_columns)[0]
        for split, columns in choices
    ]
    assert [(row["frame_index"], row["count"]) for row in first_rows] == [(0, 2), (1, 2), (1, 1)]


def test_a_stream_is_shuffled_sharded_and_resumed_by_episode(recall):
    before = digests(recall.out)
    rows = load_dataset(recall.out, split="train", columns=INDEX_COLUMNS, streaming=True)
    steps = list_all_steps(recall)
    assert rows.num_shards == 4
    assert list_steps(rows.shard(2, 0)) + list_steps(rows.shard(2, 1)) == steps

    shuffled = rows.shuffle(seed=0, buffer_size=8)
    by_rank = [list_steps(split_dataset_by_node(shuffled, rank, world_size=2)) for rank in (0, 1)]
    assert sorted(by_rank[0] + by_rank[1]) == steps
    first_epoch = list_steps(shuffled)
    shuffled.set_epoch(1)
    assert steps != first_epoch != list_steps(shuffled)

    assert list_steps(islice(rows, 30)) == steps[:30]
    rows.load_state_dict(rows.state_dict())
    assert list_steps(rows) == steps[30:]
    assert digests(recall.out) == before


@pytest.mark.lerobot
def test_the_workers_of_a_data_loader_share_a_stream(recall):
    torch = pytest.importorskip("torch")
    rows = load_dataset(recall.out, split="train", columns=INDEX_COLUMNS, streaming=True)
    loader = torch.utils.data.DataLoader(rows.shuffle(seed=0), batch_size=None, num_workers=2)
    assert sorted(list_steps(loader)) == list_all_steps(recall)


@BOTH_MODES
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "test"}, "unknown split 'test'; choose from: train, or a slice such as"),
        ({"split": ["train", "train+validation[:5]"]}, r"unknown split 'train\+validation"),
        ({"split": "train[::2]"}, "unknown split"),
        ({"split": "train[:150%]"}, "Percent slice boundaries"),
        ({"split": "train[300:]"}, "selects none of the 213 rows"),
        ({"columns": ["actions"]}, "unknown column 'actions'; choose from: observation.images.cam_head, "),
        ({"columns": ["cue_order"]}, "unknown column 'cue_order'"),
        ({"columns": []}, "columns must be a name or a list of names"),
        ({"columns": [0]}, "columns must be a name or a list of names"),
        ({"streaming": "false"}, "streaming must be True or False"),
    ],
)
def test_a_wrong_argument_is_named(recall, streaming, arguments, message):
    with pytest.raises(UsageError, match=message):
        load_dataset(recall.out, **{"streaming": streaming} | arguments)


def test_each_other_keyword_of_stock_datasets_is_refused_with_advice(recall):
    ours = set(inspect.signature(load_dataset).parameters)
    others = set(inspect.signature(datasets.load_dataset).parameters) - ours - {"path", "config_kwargs"}
    assert "token" in others
    for keyword in others:
        with pytest.raises(TypeError, match=rf"argument '{keyword}'\. (?!It takes)\w"):
            load_dataset(recall.out, **{keyword: None})
    with pytest.raises(TypeError, match=r"'column'\. It takes split, streaming, columns"):
        load_dataset(recall.out, column="action")


@pytest.fixture
def repo_id(recall, hub, user):
    hub.add_folder(f"{user}/{NAME}", recall.out / NAME)
    return f"{user}/{NAME}"


def list_downloaded_episodes(hub, repo_id):
    return sorted(int(name[-12:-6]) for name in hub.downloaded(repo_id) if name.endswith(".arrow"))


@pytest.mark.slow
@pytest.mark.oldest
def test_a_slice_on_the_hub_downloads_only_its_shards(repo_id, hub, client):
    with pytest.raises(UsageError, match="unknown column"):
        client(lambda: load_dataset(repo_id, split="train[25:]", columns="actions"))
    assert list_downloaded_episodes(hub, repo_id) == [1]
    steps = client(lambda: list_steps(load_dataset(repo_id, split="train[40:42]", columns=INDEX_COLUMNS)))
    assert steps == [(1, 20), (2, 0)]
    assert list_downloaded_episodes(hub, repo_id) == [1, 2]


@pytest.mark.slow
@pytest.mark.oldest
def test_a_stream_from_the_hub_reads_on_demand_and_stores_no_shard(recall, repo_id, hub, client):
    def stream(count):
        from huggingface_hub import try_to_load_from_cache

        rows = load_dataset(repo_id, split="train", streaming=True)
        codes = [read_code(row[HEAD]) for row in islice(pickle.loads(pickle.dumps(rows)), count)]
        shard = try_to_load_from_cache(repo_id, "data/chunk-000/episode-000000.arrow", repo_type="dataset")
        return codes, shard

    expected = [(index, "cam_head", step) for index, step in list_all_steps(recall)]
    assert client(lambda: stream(3)) == (expected[:3], None)
    assert list_downloaded_episodes(hub, repo_id) == [0]
    assert client(lambda: stream(None)) == (expected, None)


@pytest.mark.slow
@pytest.mark.parametrize("is_cut_between_batches", [False, True])
def test_a_cut_shard_on_the_hub_stops_the_stream(recall, hub, user, client, is_cut_between_batches):
    files = read_folder(recall.out / NAME)
    name = "data/chunk-000/episode-000003.arrow"
    file = pa.BufferReader(files[name])
    pa.ipc.open_stream(file).read_next_batch()
    files[name] = files[name][: file.tell() + (0 if is_cut_between_batches else 5000)]
    hub.add(f"{user}/{NAME}", files)
    with pytest.raises(DataError, match=r"has 64 rows, not 150|episode 3 could not be streamed"):
        client(
            lambda: list(load_dataset(f"{user}/{NAME}", split="train[63:]", columns="task", streaming=True))
        )
