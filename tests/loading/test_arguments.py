"""Equal arguments give equal results however they are spelled, and a wrong one never gives a bare error."""

from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    DataError,
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Moment,
    Recent,
    Recurrent,
    Sampler,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
    load_analysis,
    load_dataset,
    load_windows,
)

SPELLINGS = [float, np.int64, np.uint8, np.float32, np.array, Fraction]
ODD_VALUES = [
    *(None, True, np.True_, -1, 0, 2.5, float("nan"), 10**30, 1e-30, 2j, "x", "", b"x", np.str_("x")),
    *([], [None], [[1]], ["x", 1], {"x": "y"}, {"cue": "y"}, slice("x"), slice(0, 2, 0), object(), FrameSamp),
    *(
        np.array([]),
        np.array([1, 2]),
        np.array([True, False]),
        np.eye(2),
        np.array("x"),
        np.array(["x", "y"]),
    ),
]
STATE, IMAGE = "observation.state", "observation.images.a"


def pushed(buffer, observation=(), is_video_demo=False):
    for step in range(3):
        buffer.push(
            {STATE: [step], IMAGE: np.full((8, 8, 3), step, np.uint8), **dict(observation)}, is_video_demo
        )
    return buffer.sample()


def picks(sampler):
    return sampler.to_json(), repr(sampler), sampler.steps(Moment(300, Fraction(15)))


def calls(out):
    """For each argument that is a number, a call that takes it. 2 is valid for all."""
    plain = load_windows(out, FrameSamp(3), labels=load_analysis(out), cameras=[])
    stream, now = plain.stream(2), Moment(300, Fraction(15))

    def option(name, **others):
        return lambda x: load_windows(out, Recent(seconds=2, fps=2), **others, **{name: x})[-1]

    def rows(x):
        loaded = load_dataset(out, split="train", episodes=x)
        return list(loaded["episode_index"]), loaded._fingerprint

    options = ("clock", "action_horizon", "stride", "episodes", "image_size", "threads")
    new = ("columns", "past_actions", "action_columns", "relative_actions", "features", "instructions")
    return {
        **{name: option(name) for name in options},
        "action_fps": option("action_fps", action_horizon=2),
        "load_dataset": rows,
        "index": plain.__getitem__,
        "batch": plain.__getitems__,
        "slice": lambda x: plain[x:4],
        "locate": plain.locate,
        "at": lambda x: (plain.at(x, 1), plain.at(1, x)),
        "history_steps": lambda x: (plain.history_steps(x, 1), plain.history_steps(1, x)),
        "observation": lambda x: (plain.observation(x, 1), plain.observation(1, x)),
        "recorded_steps": plain.recorded_steps,
        "split": lambda x: plain.split(0.5, seed=x)[1].episodes,
        "weight": lambda x: plain.phase_weights({"cue": x}),
        "stream seed": lambda x: [plain.stream(seed=x).locate(index) for index in range(0, 213, 19)],
        "stream batch_size": lambda x: plain.stream(x)[-1],
        "stream rank": lambda x: plain.stream(rank=x, world_size=3)[0],
        "stream world_size": lambda x: len(plain.stream(world_size=x)),
        "stream index": lambda x: (stream[x], stream.locate(x)),
        "seconds": lambda x: picks(Recent(seconds=x)),
        "fps": lambda x: picks(Recent(seconds=9, fps=x)),
        "frames": lambda x: [
            picks(kind(frames=x)) for kind in (Recent, FrameSamp, Recurrent, Keyframes, SubtaskAnchored)
        ],
        "sampler stride": lambda x: [picks(Recent(frames=3, stride=x)), picks(Recurrent(x))],
        "tokens": lambda x: (TokenDrop(x).to_json(), FrameSamp.from_tokens(x, tokens_per_frame=1)),
        "tokens_per_frame": lambda x: picks(FrameSamp.from_tokens(tokens_per_frame=x)),
        "views": lambda x: picks(FrameSamp.from_tokens(tokens_per_frame=200, views=x)),
        "slots": lambda x: (Recent(seconds=7).slots(x), Recent(seconds=7).span(x)),
        "retains": lambda x: Anchored(Recent(frames=x)).retains([0, 5, 299], now),
        "moment": lambda x: (Recent(seconds=3).steps(Moment(x, x)), Keyframes().steps(Moment(9, 1, x, x))),
        "buffer clock": lambda x: pushed(HistoryBuffer(Recent(seconds=1), x)),
        "buffer image_size": lambda x: pushed(HistoryBuffer(FrameSamp(2), 15, image_size=x)),
        "buffer action_fps": lambda x: pushed(HistoryBuffer(FrameSamp(2), 6, action_fps=x)),
    }, {
        **{name: option(name) for name in ("cameras", "history_cameras", "labels", "decode", "index_only")},
        **{name: option(name) for name in (*new, "seed", "pad_to", "camera_names")},
        "transform": lambda x: load_windows(out, transform=x),
        "split by": lambda x: plain.split(0.5, by=x),
        "statistics by": lambda x: plain.statistics(by=x),
        "statistics exact": lambda x: plain.statistics(exact=x),
        "task weights": plain.task_weights,
        "epoch": plain.set_epoch,
        **{name: lambda x, name=name: plain.buffer(**{name: x}) for name in ("encoder", "dataset")},
        "buffer transform": lambda x: plain.buffer(transform=x),
        "buffer from_json": HistoryBuffer.from_json,
        "fast_resize": option("fast_resize", image_size=8),
        "cache_mb": option("cache_mb"),
        "revision": option("revision"),
        "source": load_windows,
        "history": lambda x: load_windows(out, x),
        "dataset source": load_dataset,
        "dataset split": lambda x: load_dataset(out, split=x),
        "validation": plain.split,
        "weights": plain.phase_weights,
        "stream batch": stream.__getitems__,
        "camera": lambda x: load_windows(out, TokenDrop(camera=x)),
        "inner": Anchored,
        "from_json": Sampler.from_json,
        "buffer history": lambda x: HistoryBuffer(x, 15),
        "buffer cameras": lambda x: pushed(HistoryBuffer(FrameSamp(2), 15, cameras=x)),
        "buffer history_cameras": lambda x: pushed(HistoryBuffer(FrameSamp(2), 15, history_cameras=x)),
        "push": lambda x: HistoryBuffer(FrameSamp(2), 15).push(x),
        "pushed state": lambda x: pushed(HistoryBuffer(FrameSamp(2), 15), {STATE: x}),
        "pushed image": lambda x: pushed(HistoryBuffer(FrameSamp(2), 15), {IMAGE: x}),
        "is_video_demo": lambda x: pushed(HistoryBuffer(FrameSamp(2), 15), is_video_demo=x),
    }


@pytest.mark.slow
def test_every_number_gives_one_result_in_every_spelling(recall):
    for name, call in calls(recall.out)[0].items():
        expected = call(2)
        for spell in SPELLINGS:
            np.testing.assert_equal(call(spell(2)), expected, err_msg=f"{name} as {spell}")


@pytest.mark.slow
def test_no_value_of_any_argument_gives_a_bare_error(recall):
    numbers, others = calls(recall.out)
    bare = []
    for name, call in (numbers | others).items():
        for value in ODD_VALUES:
            try:
                with suppress(UsageError, DataError):
                    call(value)
            except Exception as error:
                if not (isinstance(error, IndexError) and str(error).startswith(("no s", "episode "))):
                    bare.append(f"{name}={value!r}: {error!r}")
    assert not bare, "\n".join(bare)


def test_a_rate_has_one_json():
    for spellings in ([0.1, "0.1", Fraction(1, 10), np.float32(0.1)], [50 / 3, "50/3", Fraction(50, 3)]):
        assert len({Recent(seconds=60, fps=fps).to_json() for fps in spellings}) == 1
    assert repr(Recent(seconds=np.pi, fps="1/2")) == "Recent(seconds=3.141592653589793, fps=0.5)"
    assert (
        Sampler.from_json('{"sampler": "Recent", "seconds": 60.0}').to_json() == Recent(seconds=60).to_json()
    )


def test_slices_lists_and_negative_indices_give_samples(recall):
    windows = load_windows(recall.out, cameras=[])
    for samples in (windows, windows.stream(2)):
        last = len(samples) - 1
        for index, expected in [
            (slice(1, 3), [1, 2]),
            (slice(-1, -4, -2), [last, last - 2]),
            (slice(5, 5), []),
            (np.array([3, -1]), [3, last]),
        ]:
            np.testing.assert_equal(samples[index], [samples[each] for each in expected])
        for wrong in (1.5, "task", True, np.array([True, False])):
            with pytest.raises(UsageError, match="index must be a whole number"):
                samples[wrong]


def test_names_and_flags_may_come_from_numpy_and_text_is_no_flag(recall):
    expected = load_windows(recall.out, cameras=["cam_head"], image_size=(8, 9))[0]
    for cameras in ("cam_head", np.array("cam_head"), np.array(["cam_head"])):
        windows = load_windows(
            np.array([str(recall.out)]), cameras=cameras, image_size=np.array([8, 9]), decode=np.True_
        )
        np.testing.assert_equal(windows[0], expected)
    with pytest.raises(UsageError, match="index_only must be True or False"):
        load_windows(recall.out, index_only="false")


def test_naming_every_episode_is_the_same_dataset_as_naming_none(recall):
    loaded = [load_dataset(recall.out, split="train", episodes=each) for each in (None, np.arange(4))]
    assert len({rows._fingerprint for rows in loaded}) == 1
