"""What a training sample holds."""

import io
import pickle
import shutil
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from robomme_data import (
    DataError,
    FrameSamp,
    Keyframes,
    Recent,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
    load_analysis,
    load_windows,
)
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection
from tests.fixtures.recording import CAMERAS, CUE_TEXT, INSTRUCTION, read_code, swatch_error
from tests.history.test_steps import Highest, Lags
from tests.running import NAME, convert, digests, image_bytes, run_python, shard

HEAD, PAST = "observation.images.cam_head", "history.images.cam_head"


def test_the_defaults(recall):
    windows = load_windows(recall.out / NAME)
    assert set(windows[0]) == {
        *(f"observation.images.{camera}" for camera in CAMERAS),
        "observation.state",
        "task",
        "action",
        "action_mask",
    }
    assert (len(windows), windows.locate(20), windows.locate(-1), windows.clock) == (
        213,
        (1, 0),
        (3, 149),
        15,
    )
    assert (windows[0]["action"].shape, windows[0]["task"]) == ((1, 14), INSTRUCTION)
    for missing in (
        lambda: windows[213],
        lambda: windows.at(0, 20),
        lambda: windows.at(0, -1),
        lambda: windows.at(4, 0),
    ):
        with pytest.raises(IndexError):
            missing()


@pytest.mark.parametrize("folder", [NAME, f"{NAME}_lerobot"])
@pytest.mark.parametrize(
    ("clock", "steps"),
    [
        ("declared", [-1, 5, 12, 20]),
        ("sim", [-1, 3, 11, 20]),
        ("video", [-1, -1, 5, 20]),
        (4, [14, 16, 18, 20]),
    ],
)
def test_a_window_on_each_clock(recall, folder, clock, steps):
    windows = load_windows(
        recall.out / folder,
        Recent(seconds=2, fps=2),
        clock=clock,
        cameras=["cam_third_view"],
        history_cameras=["cam_head"],
    )
    sample, real = windows.at(3, 20), np.array(steps) >= 0
    assert (sample["history.steps"].tolist(), sample["history.mask"].tolist()) == (steps, real.tolist())
    assert [read_code(frame) for frame in sample[PAST][real]] == [
        (3, "cam_head", step) for step in steps if step >= 0
    ]
    assert read_code(sample["observation.images.cam_third_view"]) == (3, "cam_third_view", 20)
    assert swatch_error(sample[PAST][-1]) <= 6
    np.testing.assert_array_equal(sample["history.state"][real], recall.episodes[3].vectors()[steps][real])
    assert not sample[PAST][~real].any()
    assert not sample["history.state"][~real].any()
    assert HEAD not in sample


def test_video_is_frame_exact_in_any_order(recall):
    windows = load_windows(
        recall.out / f"{NAME}_lerobot", Recent(frames=5, stride=2), cameras=["cam_head"], threads=2
    )
    order = np.random.default_rng(0).permutation(len(windows)).reshape(-1, 3)
    for batch in order.tolist():
        for index, sample in zip(batch, windows.__getitems__(batch), strict=True):
            episode, steps = windows.locate(index)[0], sample["history.steps"][sample["history.mask"]]
            assert [read_code(frame) for frame in sample[PAST][-len(steps) :]] == [
                (episode, "cam_head", step) for step in steps
            ]


def test_past_the_end_the_last_action_repeats_under_a_false_mask(recall):
    sample = load_windows(recall.out / NAME, action_horizon=4).at(0, 18)
    np.testing.assert_array_equal(sample["action"], recall.episodes[0].vectors()[[19, 20, 20, 20]])
    assert sample["action_mask"].tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("clock", "fps", "kept"),
    [("declared", 5, [13, 16, 19]), ("sim", 5, [13, 16, 20]), ("declared", 15, [11, 12, 13])],
)
def test_a_thinned_action_targets_the_next_kept_state(recall, clock, fps, kept):
    sample = load_windows(recall.out / NAME, clock=clock, action_horizon=3, action_fps=fps).at(3, 10)
    np.testing.assert_array_equal(sample["action"], recall.episodes[3].vectors()[kept])


def test_stride_and_episodes_choose_the_samples(recall):
    windows = load_windows(recall.out / NAME, stride=10, episodes=[2, 0])
    places = [(2, 0), (2, 10), (2, 20), (0, 0), (0, 10)]
    assert [windows.locate(index) for index in range(len(windows))] == places
    assert [read_code(sample[HEAD])[::2] for sample in windows] == places


def test_resizing_pads_as_openpi_does(recall):
    original = load_windows(recall.out / NAME).at(0, 3)[HEAD]
    expected = Image.new("RGB", (40, 41))
    expected.paste(Image.fromarray(original).resize((40, 30), Image.Resampling.BILINEAR), (0, 5))
    sample = load_windows(recall.out / NAME, Recent(frames=2), image_size=(41, 40)).at(0, 3)
    np.testing.assert_array_equal(sample[HEAD], expected)
    np.testing.assert_array_equal(sample[PAST][-1], expected)


def test_three_modes_decode_nothing(recall, decodes):
    def sample(**options):
        return load_windows(recall.out / NAME, Recent(frames=3), **options).at(1, 1)

    jpegs, encoded = image_bytes(shard(recall.out / NAME, 1)), sample(decode=False)
    assert (encoded[HEAD], encoded[PAST]) == (jpegs[1], [b"", *jpegs[:2]])
    assert read_code(Image.open(io.BytesIO(encoded[HEAD]))) == (1, "cam_head", 1)
    for blind in (sample(index_only=True), sample(cameras=[])):
        assert (blind["history.steps"].tolist(), [key for key in blind if "images" in key]) == (
            [-1, 0, 1],
            [],
        )
    assert decodes == []


def test_a_batch_decodes_each_frame_once_and_its_samples_share_no_memory(recall, decodes):
    windows = load_windows(recall.out / NAME, Recent(frames=4), cameras=["cam_head"], episodes=[3])
    batch = windows.__getitems__([10, 11, 12, 12])
    assert len(decodes) == 6
    batch[2][PAST][:] = batch[2]["observation.state"][:] = batch[2]["action"][:] = 0
    assert [read_code(frame)[2] for frame in (*batch[3][PAST], batch[2][HEAD])] == [9, 10, 11, 12, 12]
    assert windows[12]["observation.state"].all()
    assert windows[12]["action"].all()


def test_token_drop_gives_patches_and_scores_each_episode_once(recall, decodes):
    before, frames = digests(recall.out), load_windows(recall.out / NAME, cameras=["cam_head"])
    sample = load_windows(recall.out / NAME, TokenDrop(90)).at(3, 40)
    assert (sample["history.patches"].shape, PAST in sample) == ((90, 6, 8, 3), False)
    assert sample["history.positions"][:64].tolist() == list(range(64))
    assert set(sample["history.steps"][64:]) <= {7, 15, 23, 31, 39}
    for patch, step, position in zip(
        *(sample[f"history.{key}"] for key in ("patches", "steps", "positions")), strict=True
    ):
        top, left = position // 8 * 6, position % 8 * 8
        np.testing.assert_array_equal(patch, frames.at(3, step)[HEAD][top : top + 6, left : left + 8])
    decodes.clear()
    again = load_windows(recall.out / NAME, TokenDrop(90), index_only=True).at(3, 40)
    np.testing.assert_array_equal(again["history.steps"], sample["history.steps"])
    assert (decodes, digests(recall.out)) == ([], before)


def test_the_video_prefix_is_history_only(robomme):
    windows = load_windows(robomme.out / "VideoUnmask", FrameSamp(8), action_horizon=20)
    assert (len(windows), windows.locate(0), windows.locate(10)) == (14 + 40 + 15 - 12, (0, 4), (1, 4))
    assert windows[0]["history.steps"][:5].tolist() == [0, 1, 2, 3, 4]
    shown = {row.tobytes() for index in range(10) for row in windows[index]["action"]}
    assert shown == {row.tobytes() for row in robomme.episodes[0].values(8, 4)[4:].astype("f4")}
    with pytest.raises(IndexError, match="history only"):
        windows.at(0, 3)
    actions = np.vstack([episode.values(8, 4)[4:] for episode in robomme.episodes])
    mean = load_windows(robomme.out).statistics()["action"]["mean"]
    np.testing.assert_allclose(mean, actions.mean(axis=0), atol=1e-6)


def test_labels_come_only_when_asked_for(recall):
    assert not [key for key in load_windows(recall.out / NAME, FrameSamp(2))[0] if key.startswith("label")]
    windows = load_windows(
        recall.out / NAME, Keyframes(3), labels=load_analysis(recall.out), cameras=[], episodes=[3]
    )
    assert (windows[0]["label.subtask"], windows[0]["label.phase"], windows[0]["task"]) == (
        CUE_TEXT,
        "cue",
        INSTRUCTION,
    )
    assert [step for step in range(4, 80) if windows[step]["label.subtask_end"]] == list(range(65, 73))
    assert windows[100]["history.steps"].tolist() == [0, 4, 73]
    assert "oracle" in repr(windows)
    with pytest.raises(UsageError, match="is an oracle: pass labels"):
        load_windows(recall.out / NAME, SubtaskAnchored())


def test_robommes_subgoals_as_its_builder_gives_them(robomme):
    windows = load_windows(robomme.out / "VideoUnmask", labels=load_analysis(robomme.out), cameras=[])
    first, last = windows.at(2, 4), windows.at(2, 14)
    assert (first["label.simple_subgoal"], first["label.grounded_subgoal_online"]) == (
        "pick up the cube",
        "pick up the cube at <18, 72>",
    )
    assert (last["label.simple_subgoal"], last["label.subtask"]) == ("put it down", "All tasks completed")


def test_phase_weights(recall):
    windows = load_windows(recall.out / NAME, labels=load_analysis(recall.out), cameras=[], stride=2)
    phases, balanced = np.array([sample["label.phase"] for sample in windows]), windows.phase_weights()
    np.testing.assert_allclose(
        [balanced[phases == phase].sum() for phase in ("cue", "cleanup", "recall")], len(windows) / 3
    )
    np.testing.assert_array_equal(windows.phase_weights({"recall": 5}), np.where(phases == "recall", 5, 1))
    with pytest.raises(UsageError, match="choose from: cue, cleanup, recall"):
        windows.phase_weights({"recal": 5})
    with pytest.raises(UsageError, match="pass labels"):
        load_windows(recall.out / NAME).phase_weights()


@pytest.mark.slow
def test_rows_without_a_phase_keep_their_share_of_the_draws(source, out):
    def shorten(annotation):
        annotation["episode_0"][-1][1] = 0  # its last row is now in no segment

    edit_json(source / "language_annotation.json", shorten)
    convert(source, out, to="arrow")
    windows = load_windows(out, labels=load_analysis(out), cameras=[])
    phases, weights = np.array([sample["label.phase"] for sample in windows]), windows.phase_weights()
    totals = [weights[phases == phase].sum() for phase in ("", "cue", "cleanup", "recall")]
    np.testing.assert_allclose(totals, [1, 62 / 3, 62 / 3, 62 / 3])


def test_keyframes_count_robommes_completed_segment(robomme):
    windows = load_windows(robomme.out, Keyframes(2), labels=load_analysis(robomme.out), cameras=[])
    assert windows.history_steps(0, 13).tolist() == [8, 12]
    assert windows.at(0, 12)["label.subtask"] == "All tasks completed"


def test_a_split_is_seeded_by_episode_and_statistics_follow_it(recall, decodes):
    windows = load_windows(recall.out / NAME)
    training, validation = windows.split(0.25, seed=1)
    assert (sorted(training.episodes + validation.episodes), len(validation.episodes)) == ([0, 1, 2, 3], 1)
    assert windows.split(0.25, seed=1)[1].episodes == validation.episodes
    assert len({windows.split(0.25, seed=seed)[1].episodes[0] for seed in range(10)}) > 1
    states = np.vstack([recall.episodes[episode].vectors()[:-1] for episode in training.episodes]).astype(
        "f8"
    )
    np.testing.assert_allclose(
        training.statistics()["observation.state"]["q99"], np.quantile(states, 0.99, axis=0)
    )
    assert decodes == []


@pytest.mark.slow
def test_several_datasets_as_one(recall, tmp_path, out):
    convert(write_collection(tmp_path / "c", recordings(2, size=(96, 128))), out, to="lerobot")
    sources = [recall.out / NAME, out / f"{NAME}_lerobot"]
    with pytest.raises(UsageError, match="disagree on the size of cam_head"):
        load_windows(sources)
    windows = load_windows(sources, image_size=(48, 64), labels=[load_analysis(each) for each in sources])
    assert (len(windows), windows.locate(213), read_code(windows.at(5, 7)[HEAD])) == (
        254,
        (4, 0),
        (1, "cam_head", 7),
    )


def test_datasets_that_pair_observation_and_action_differently_are_not_joined(robomme, tmp_path):
    other = shutil.copytree(robomme.out / "VideoUnmask", tmp_path / "other")
    edit_json(other / "robomme.json", lambda content: content["dataset"].update(name="other"))
    assert len(load_windows([robomme.out / "VideoUnmask", other]).episodes) == 6
    edit_json(other / "robomme.json", lambda content: content["dataset"].update(pairing="observation_first"))
    with pytest.raises(UsageError, match=r"pairing.*action_first.*observation_first"):
        load_windows([robomme.out / "VideoUnmask", other])


def test_the_repr_gives_steps_and_seconds(recall):
    assert "120 slots, reaching back 992 steps = 59.5 s; clock 50/3" in repr(
        load_windows(recall.out / NAME, Recent(seconds=60, fps=2), clock="sim")
    )
    assert "up to 149 steps = 9.9 s" in repr(load_windows(recall.out / NAME, FrameSamp()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cameras": ["cam_high"]}, "choose from: cam_head, cam_left_wrist"),
        ({"history": TokenDrop(camera="top")}, "choose from: cam_head"),
        ({"clock": "wall"}, r"'declared' \(15 steps a second\), 'sim' \(50/3"),
        ({"clock": 0}, "or a positive number"),
        ({"action_fps": 30}, "up to 15 is valid"),
        ({"history": Recent(seconds=1e9)}, r"15,000,000,000 slots and takes 553\.8 TB"),
        ({"history": 32}, "must be a sampler"),
        ({"action_horizon": 0}, "at least 1"),
        ({"image_size": (1, 2, 3)}, "height, width"),
        ({"decode": False, "image_size": 8}, "needs decoded frames"),
        ({"labels": "folder"}, "load_analysis"),
    ],
)
def test_a_wrong_argument_is_told_the_valid_ones(recall, options, message):
    with pytest.raises(UsageError, match=message):
        load_windows(recall.out / NAME, **options)


def test_a_sampler_that_looks_ahead_is_stopped(recall):
    with pytest.raises(UsageError, match="picked steps from 2 to 6 at step 5"):
        load_windows(recall.out / NAME, Lags((3, -1))).at(0, 5)


def test_a_sampler_sees_the_states_so_far_only_if_it_declares_that(recall, monkeypatch):
    windows, states = load_windows(recall.out, Highest(3), cameras=[]), recall.episodes[3].vectors()
    for step in (60, 30):
        expected = sorted(sorted(range(step + 1), key=lambda each: states[each].sum())[-3:])
        assert windows.history_steps(3, step).tolist() == expected
        np.testing.assert_array_equal(windows.at(3, step)["history.state"], states[expected])
    told = []
    monkeypatch.setattr(Lags, "steps", lambda self, now: told.append(now.states) or np.array([0, 0]))
    windows = load_windows(recall.out, Lags(), cameras=[])
    windows.at(3, 5)
    buffer = windows.buffer()
    buffer.push(windows.observation(3, 0))
    buffer.sample()
    assert len(told) == 2
    for states in told:
        with pytest.raises(UsageError, match="needs_state = True"):
            len(states)


def test_it_pickles_small_after_reading(recall):
    windows = load_windows(
        recall.out / NAME, TokenDrop(), labels=load_analysis(recall.out), clock=Fraction(7, 2)
    )
    sample = windows[100]
    pickled = pickle.dumps(windows)
    assert len(pickled) < 2500
    np.testing.assert_equal(pickle.loads(pickled)[100], sample)


@pytest.mark.slow
def test_a_reconversion_under_a_loader_is_an_error_and_not_other_frames(source, out):
    convert(source, out)
    windows = load_windows(out / NAME)
    assert read_code(windows[0][HEAD])[0] == 0
    episode_file(source, 0).unlink()
    convert(source, out, overwrite=True)
    with pytest.raises(DataError, match="changed since it was loaded"):
        windows[0]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["lerobot", "lerobot-v21"])
def test_a_lerobot_folder_serves_when_it_is_all_there_is(source, out, version):
    convert(source, out, to=["arrow", version])
    from_arrow = load_windows(NAME, action_horizon=3)[25]
    shutil.rmtree(out / NAME)
    sample = load_windows(NAME, action_horizon=3)[25]
    assert read_code(sample[HEAD]) == (1, "cam_head", 5)
    for key in ("observation.state", "action"):
        np.testing.assert_array_equal(sample[key], from_arrow[key])
    with pytest.raises(UsageError, match="needs the Arrow folder"):
        load_windows(NAME, decode=False)


@pytest.mark.slow
def test_a_first_sample_imports_no_heavy_library(recall):
    code = f"""
import sys, robomme_data
robomme_data.load_windows({str(recall.out / NAME)!r}, robomme_data.FrameSamp())[50]
heavy = {{"av", "datasets", "h5py", "huggingface_hub", "jinja2", "pandas", "scipy", "torch"}}
print(heavy & set(sys.modules))
"""
    assert run_python(code).stdout.strip() == "set()"
