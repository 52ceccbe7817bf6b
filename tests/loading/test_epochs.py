"""`set_epoch` reaches everything that draws paraphrases for those windows."""

import multiprocessing
import pickle

import pytest

from robomme_data import load_windows
from tests.fixtures.collections import write_collection, write_json
from tests.running import convert


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    root = tmp_path_factory.mktemp("epochs")
    source = write_collection(root / "source")
    for file in (source / "instruction").iterdir():
        write_json(file, {"seen": ["First.", "Second.", "Third."], "unseen": []})
    convert(source, root / "out", to="arrow")
    return root / "out"


def opened(out, epoch=0, **options):
    windows = load_windows(out, cameras=[], instructions="seen", **options)
    windows.set_epoch(epoch)
    return windows


def texts(samples):
    return [sample["task"] for sample in samples]


def test_it_reaches_earlier_halves_and_streams(converted):
    windows = opened(converted)
    training, validation = windows.split(0.3)
    parts = [training, validation, *training.split(0.5)]
    stream, before = windows.stream(), list(map(texts, parts))
    windows.set_epoch(4)
    for part, earlier in zip(parts, before, strict=True):
        assert texts(part) == texts(opened(converted, 4, episodes=part.episodes)) != earlier
    assert texts(stream) == texts(opened(converted, 4))


def test_a_half_or_a_pickled_copy_keeps_its_epoch_to_itself(converted):
    windows = opened(converted, 2)
    training, validation = windows.split(0.3)
    copy, before = pickle.loads(pickle.dumps(windows)), texts(windows)
    assert texts(copy) == before
    training.set_epoch(3)
    copy.set_epoch(3)
    assert texts(windows) == before != texts(copy)
    assert texts(validation) == texts(opened(converted, 2, episodes=validation.episodes))


@pytest.mark.lerobot
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_it_reaches_persistent_workers(converted, start):
    data = pytest.importorskip("torch.utils.data")
    windows = opened(converted)
    training = windows.split(0.3)[0]
    loader = data.DataLoader(
        training, 8, num_workers=1, persistent_workers=True, multiprocessing_context=start, timeout=300
    )
    for epoch, changed in enumerate((windows, training, windows)):
        changed.set_epoch(epoch)
        loaded = [text for batch in loader for text in batch["task"]]
        assert loaded == texts(opened(converted, epoch, episodes=training.episodes))


def answer_with_texts(windows, connection):
    while connection.recv():
        connection.send(texts(windows))


@pytest.mark.slow
def test_it_reaches_a_spawned_process_and_windows_also_pass_through_a_pipe(converted):
    windows = opened(converted)
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=answer_with_texts, args=(windows, theirs), daemon=True)
    process.start()
    theirs.close()
    for epoch in (0, 3):
        windows.set_epoch(epoch)
        ours.send(windows)  # No process is being started now, so shared memory could not be sent.
        assert ours.recv() == texts(opened(converted, epoch))
    ours.send(False)
    process.join()
