"""No recorded value normalises to an absurd number, under the formula of any trainer."""

import hashlib
import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.fixtures.collections import write_collection
from tests.fixtures.recording import Recording
from tests.running import NAME, convert
from tests.storage.folders import EVERY_FOLDER, V21_SUFFIXES, read_json, rows

ORDINARY = [0, 1, 2, 3, 4, 5]  # the left arm, in every folder
CALM = [*(f"right_joint_{index}" for index in range(6)), "right_gripper", "left_gripper"]


@dataclass(frozen=True)
class IdleArm(Recording):
    """The right arm stands, trembles or twitches once. The grippers close in 0.5% and in 5% of the rows."""

    def arm(self, side):
        if side == "left":
            return super().arm(side)
        values = np.full((self.captures, 6), 0.3)
        values[:, 1:3] += [1e-7, 1e-4] * self.values(2, 0)
        values[:, 3] += 0.002 * self.values(1, 0)[:, 0]
        values[100, 3:] += [1, -0.5, 0.01] if self.number else 0
        return values

    def gripper(self, side):
        values = np.ones((self.captures, 1))
        values[50 : 51 if side == "right" else 60] = 0
        return values


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle")
    episodes = [IdleArm(number, 200 + number, ("cam_head",)) for number in range(2)]
    result = convert(write_collection(folder / "collection", episodes), folder / "out", **EVERY_FOLDER)
    return SimpleNamespace(source=folder / "collection", out=folder / "out", episodes=episodes, result=result)


def largest_normalised(stats, values):
    """In float32 and with the smallest epsilon, as LeRobot has it. openpi's is 1e-6."""
    stats, values = {name: np.float32(each) for name, each in stats.items()}, np.float32(values)
    results = [(values - stats["mean"]) / (stats["std"] + 1e-8)]
    for low, high in (("min", "max"), ("q01", "q99"), ("q10", "q90")):
        if low in stats:
            results.append(2 * (values - stats[low]) / (stats[high] - stats[low] + 1e-8) - 1)
    return np.abs(results).max()


def assert_safe_and_otherwise_exact(stats, values):
    values = np.float64(values)
    assert largest_normalised(stats, values) <= 10
    assert largest_normalised(stats, values + 1e-3) <= 11  # a rollout never repeats a pose to the last digit
    exact = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0), "max": values.max(0)}
    exact |= {f"q{percent:02}": np.quantile(values, percent / 100, axis=0) for percent in (1, 10, 90, 99)}
    for name in exact.keys() & stats.keys():
        np.testing.assert_allclose(np.take(stats[name], ORDINARY), exact[name][ORDINARY], atol=1e-7)
    np.testing.assert_allclose(stats["mean"], exact["mean"], atol=1e-7)


def pooled(episodes):
    """As LeRobot joins the statistics of episodes."""
    each = {name: np.array([episode[name] for episode in episodes]) for name in episodes[0]}
    weights = each["count"] / each["count"].sum()
    mean = (weights * each["mean"]).sum(0)
    variance = (weights * (each["std"] ** 2 + (each["mean"] - mean) ** 2)).sum(0)
    quantiles = {name: (weights * each[name]).sum(0) for name in each if name.startswith("q")}
    return {
        "mean": mean,
        "std": variance**0.5,
        "min": each["min"].min(0),
        "max": each["max"].max(0),
    } | quantiles


def column_of(folder, column):
    return np.concatenate([np.stack(rows(folder, index)[column]) for index in range(2)])


@pytest.mark.parametrize("asset", ["absolute", "delta"])
def test_openpi(idle, asset):
    stats = read_json(idle.out / f"{NAME}_openpi/assets/{asset}/norm_stats.json")["norm_stats"]
    relative = np.float32(([asset == "delta"] * 6 + [0]) * 2)
    actions = [
        vectors[np.minimum(step + np.arange(1, 51), len(vectors) - 1)] - vectors[step] * relative
        for vectors in (episode.vectors() for episode in idle.episodes)
        for step in range(len(vectors) - 1)
    ]
    assert_safe_and_otherwise_exact(stats["actions"], np.concatenate(actions))
    assert_safe_and_otherwise_exact(
        stats["state"], column_of(idle.out / f"{NAME}_openpi", "observation.state")
    )


@pytest.mark.parametrize("column", ["observation.state", "action"])
@pytest.mark.parametrize("suffix", ["_lerobot", "_groot"])
def test_the_statistics_of_the_whole_dataset(idle, suffix, column):
    stats = read_json(idle.out / f"{NAME}{suffix}/meta/stats.json")[column]
    assert_safe_and_otherwise_exact(stats, column_of(idle.out / f"{NAME}_groot", column))
    # GR00T clips to the quantiles, and a gripper must still be able to close.
    assert (stats["q01"][13], stats["q99"][13]) == (0, 1)


@pytest.mark.parametrize("column", ["observation.state", "action"])
@pytest.mark.parametrize("suffix", V21_SUFFIXES)
def test_the_statistics_that_lerobot_pools_from_episodes(idle, suffix, column):
    folder = idle.out / f"{NAME}{suffix}"
    lines = (folder / "meta/episodes_stats.jsonl").read_text().splitlines()
    stats, values = pooled([json.loads(line)["stats"][column] for line in lines]), column_of(folder, column)
    recorded = values.any(axis=0)  # Mem-0 pads with zeros, and does not normalise those
    assert_safe_and_otherwise_exact(
        {name: each[recorded] for name, each in stats.items()}, values[:, recorded]
    )
    assert not stats["std"][~recorded].any()


def test_they_stay_safe_when_lerobots_tools_pool_them_again(idle):
    table = pd.read_parquet(idle.out / f"{NAME}_lerobot/meta/episodes/chunk-000/file-000.parquet")
    episodes = table.filter(like="stats/action/").rename(columns=lambda name: name.rpartition("/")[2])
    values = column_of(idle.out / f"{NAME}_groot", "action")
    assert largest_normalised(pooled(episodes.to_dict("records")), values) <= 10


@pytest.mark.slow
def test_every_run_names_the_dimensions_and_the_exact_values_are_kept(idle):
    rerun = convert(idle.source, idle.out, **EVERY_FOLDER)
    for result in (idle.result, rerun):
        [notice] = [notice for notice in result.notices if "widened" in notice]
        assert all(name in notice for name in CALM)
        assert "left_joint" not in notice
    assert rerun.images == 0
    exact = read_json(idle.out / f"{NAME}_lerobot/meta/stats.widened.json")["action"]
    assert (exact["right_gripper"]["q01"], exact["left_gripper"]) == (1, {"q10": 1})
    assert "meta/stats.widened.json" in (idle.out / f"{NAME}_lerobot/README.md").read_text()


def test_ordinary_data_gets_no_notice(exported):
    assert not any("widened" in notice for notice in exported.result.notices)
    assert not list(exported.out.rglob("*.widened.json"))


def test_groot_takes_the_statistics_for_current(exported):
    folder = exported.out / f"{NAME}_groot"
    fingerprints = read_json(folder / "meta/stats.json")["__fingerprints__"]
    features = read_json(folder / "meta/info.json")["features"]
    assert set(fingerprints) == {name for name, feature in features.items() if "float" in feature["dtype"]}
    for name, fingerprint in fingerprints.items():
        [width], dtype = features[name]["shape"], features[name]["dtype"]
        text = f'{{"dtype":"{dtype}","feature":"{name}","shape":[{width}]}}'
        assert fingerprint == f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
