"""What `publish` sends, in which order, and what it refuses."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from robomme_data import DataError, UsageError, load_dataset, load_windows, verify
from robomme_data.core.files import Checksum
from robomme_data.storage.manifest import read_manifest
from tests.pipeline.publishing.stand_in_hub import READER, Fault
from tests.running import NAME, convert, digests, manifest, run_command, shard_path

LEROBOT, ANALYSIS = f"{NAME}_lerobot", f"{NAME}_analysis"
WRITES = "POST|PUT|DELETE"


@pytest.fixture
def own_copy(small, out):
    return shutil.copytree(small.out, out)


def rewrite_manifest(folder, **changes):
    (folder / "robomme.json").write_bytes(read_manifest(folder).model_copy(update=changes).to_bytes())


def listed_files(folder):
    return {*manifest(folder)["files"], "robomme.json", ".gitattributes"}


def test_only_listed_policy_files_go_up_privately_and_out_is_unchanged(own_copy, hub, publish, user):
    (own_copy / NAME / "notes.txt").write_text("not for the Hub")
    before = digests(own_copy)
    result = publish(own_copy)
    assert {name: repo.private for name, repo in hub.repos.items()} == {
        f"{user}/{NAME}": True,
        f"{user}/{LEROBOT}": True,
    }
    for folder in (NAME, LEROBOT):
        assert set(hub.repos[f"{user}/{folder}"].files()) == listed_files(own_copy / folder)
    assert result.withheld == [own_copy / ANALYSIS]
    assert not hub.requested("_analysis")
    assert digests(own_copy) == before
    assert list(hub.repos[f"{user}/{NAME}"].refs) == ["main"]
    assert hub.repos[f"{user}/{LEROBOT}"].refs["v3.0"] == result.repositories[1].commit


@pytest.mark.slow
def test_a_downloaded_copy_verifies_and_keeps_its_fingerprint(small, hub, publish, user, out):
    publish(small.out, with_analysis=True)
    for repo_id, repo in hub.repos.items():
        for name, content in repo.files().items():
            (path := out / Path(repo_id).name / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    with ThreadPoolExecutor(1) as executor:
        result = verify(out, executor=executor)
    assert (len(result.folders), result.problems) == (3, [])
    assert f'"{user}/{NAME}"' in (out / NAME / "README.md").read_text()
    assert read_manifest(out / NAME).fingerprint == read_manifest(small.out / NAME).fingerprint
    assert len(load_dataset(out / NAME, split="train")) == sum(episode.rows for episode in small.episodes)


@pytest.mark.parametrize("was_open", [False, True])
def test_public_answers_are_gated_before_their_first_file(small, hub, publish, user, was_open):
    if was_open:
        hub.add(f"{user}/{ANALYSIS}", {}, private=False)
    publish(small.out, public=True, with_analysis=True)
    answers, policy = hub.repos[f"{user}/{ANALYSIS}"], hub.repos[f"{user}/{NAME}"]
    assert (answers.private, answers.gated, answers.uploads_in_the_open) == (False, "manual", 0)
    assert "episodes.parquet" in answers.files()
    assert (policy.private, policy.gated) == (False, False)
    assert policy.uploads_in_the_open


@pytest.mark.slow
def test_a_labelled_preset_counts_as_answers_and_each_folder_gets_its_own_tag(small, out, hub, publish, user):
    convert(small.source, out, to="lerobot-v21", preset="mem0", episodes="0")
    plain, labelled = f"{user}/{NAME}_lerobot_v21", f"{user}/{NAME}_mem0_labelled"
    assert [folder.name for folder in publish(out, public=True).withheld] == [ANALYSIS, Path(labelled).name]
    assert list(hub.repos) == [plain]
    publish(out, public=True, with_analysis=True)
    assert (hub.repos[labelled].gated, hub.repos[labelled].uploads_in_the_open) == ("manual", 0)
    for repo_id in (plain, labelled):
        card = hub.repos[repo_id].files("v2.1")["README.md"].decode()
        assert ("holds the answers.**" in card) == (repo_id == labelled)
        assert f'LeRobotDataset("{repo_id}")' in card
        assert "the folder that holds this one" not in card


def test_answers_stay_here_if_the_gate_does_not_close(small, hub, publish, user):
    answers = hub.add(f"{user}/{ANALYSIS}", {}, private=False)
    hub.faults = [Fault("PUT .*/settings", 200)]  # accepted, and not applied
    with pytest.raises(DataError, match="did not make it gated"):
        publish(small.out / ANALYSIS, public=True, with_analysis=True)
    assert (answers.uploads_in_the_open, list(answers.files())) == (0, [".gitattributes"])


def test_a_public_repository_gets_nothing_without_the_flag(small, hub, publish, user):
    hub.add(f"{user}/{ANALYSIS}", {}, private=False)
    with pytest.raises(DataError, match=r"_analysis: is public already.*--public"):
        publish(small.out, with_analysis=True)
    assert not hub.requested(WRITES)


@pytest.mark.slow
def test_an_unchanged_republish_writes_nothing_and_public_opens_it(small, hub, publish):
    publish(small.out)
    hub.requests.clear()
    assert [each.changed for each in publish(small.out).repositories] == [0, 0]
    assert not hub.requested(WRITES)
    publish(small.out, public=True)
    assert [repo.private for repo in hub.repos.values()] == [False, False]


@pytest.mark.slow
def test_a_republish_removes_stale_files_and_moves_the_tag_last(small, hub, publish, user):
    publish(small.out / LEROBOT)
    assert publish(small.shorter / LEROBOT).repositories[0].removed == 2
    repo = hub.repos[f"{user}/{LEROBOT}"]
    assert set(repo.files("v3.0")) == listed_files(small.shorter / LEROBOT)
    assert hub.requested(WRITES)[-1] == f"POST /api/datasets/{user}/{LEROBOT}/tag/{repo.refs['main']}"


@pytest.mark.slow
def test_someone_elses_files_need_overwrite(small, hub, publish, user):
    repo = hub.add(f"{user}/{LEROBOT}", {"scene_info.json": b"{}", "README.md": b"Mine."})
    with pytest.raises(DataError, match=r"2 files .*README.md, scene_info.json.*--overwrite"):
        publish(small.out)
    assert not hub.requested(WRITES)
    publish(small.out, overwrite=True)
    assert set(repo.files()) == listed_files(small.out / LEROBOT)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["README.md", "paper.pdf", "robomme.json"])
def test_so_do_changes_made_on_the_hub(small, hub, publish, user, name):
    publish(small.out / NAME)
    repo = hub.repos[f"{user}/{NAME}"]
    repo.commit(repo.files() | {name: b"Added on the Hub."})
    with pytest.raises(DataError, match="--overwrite"):
        publish(small.out / NAME)
    assert repo.files()[name] == b"Added on the Hub."


@pytest.mark.slow
def test_a_rerun_sends_only_the_blobs_that_did_not_arrive(small, hub, publish, user):
    hub.faults = [Fault("PUT /blobs", 409, after=5, times=math.inf)]
    with pytest.raises(DataError, match=r"the upload stopped.*same command"):
        publish(small.out / LEROBOT)
    repo, arrived = hub.repos[f"{user}/{LEROBOT}"], set(hub.blobs)
    assert (len(arrived), list(repo.refs), list(repo.files())) == (5, ["main"], [".gitattributes"])
    hub.faults, hub.requests = [], []
    publish(small.out / LEROBOT)
    assert {request.rpartition("/")[2] for request in hub.requested("PUT /blobs")} == set(hub.blobs) - arrived
    assert set(repo.files("v3.0")) == listed_files(small.out / LEROBOT)


@pytest.mark.slow
def test_between_commits_readers_are_stopped_and_a_rerun_finishes(small, hub, publish, client, user):
    earlier = publish(small.out / LEROBOT).repositories[0].commit
    hub.faults = [Fault("/commit/", 503, after=2, times=math.inf)]
    with pytest.raises(DataError, match="503"):
        publish(small.shorter / LEROBOT, files_per_commit=5)
    repo = hub.repos[f"{user}/{LEROBOT}"]
    assert repo.refs["v3.0"] == earlier != repo.refs["main"]
    assert "meta/info.json" not in repo.files()
    assert b"UNFINISHED" in repo.files()["README.md"]
    with pytest.raises(DataError, match="upload is unfinished"):
        client(lambda: load_windows(f"{user}/{LEROBOT}"))
    hub.faults = []
    publish(small.shorter / LEROBOT, files_per_commit=5)
    assert set(repo.files("v3.0")) == listed_files(small.shorter / LEROBOT)
    assert json.loads(repo.files("v3.0")["robomme.json"])["finished"]


@pytest.mark.slow
def test_thousands_of_files_take_a_few_commits(own_copy, hub, publish, user):
    folder, names = own_copy / ANALYSIS, [f"source/{number}.txt" for number in range(1200)]
    (folder / "source").mkdir()
    for name in names:
        (folder / name).write_bytes(b"x")
    rewrite_manifest(
        folder, files=read_manifest(folder).files | dict.fromkeys(names, Checksum.of_bytes(b"x"))
    )
    publish(folder, with_analysis=True, verifying=None, uploading=None)
    assert set(hub.repos[f"{user}/{ANALYSIS}"].files()) == listed_files(folder)
    assert len(hub.requested("/commit/")) == 3


@pytest.mark.slow
def test_a_commit_that_is_silently_lost_is_noticed_before_the_tag(small, hub, publish, user):
    hub.faults = [Fault("/commit/", 200)]
    with pytest.raises(DataError, match="still differs"):
        publish(small.out / LEROBOT)
    assert "v3.0" not in hub.repos[f"{user}/{LEROBOT}"].refs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("token", "message"),
    [("", "without a Hub token"), ("hf_expired", "does not accept your token"), (READER, "write access")],
)
def test_a_missing_token_or_right_is_explained(small, hub, publish, token, message):
    with pytest.raises(DataError, match=message):
        publish(small.out / NAME, token=token)
    assert not hub.repos


def leave_unfinished(folder):
    rewrite_manifest(folder, finished=False)


def damage_a_shard(folder):
    shard = shard_path(folder, 1)
    shard.write_bytes(shard.read_bytes()[:-9])


def put_an_answer_on_the_card(folder):
    """With its checksum, as `--card` would."""
    card = folder / "README.md"
    card.write_text(card.read_text() + "Place the red block on the left yellow pad.\n")
    rewrite_manifest(folder, files=read_manifest(folder).files | {"README.md": Checksum.of_file(card)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (leave_unfinished, "unfinished"),
        (damage_a_shard, "checksum"),
        (put_an_answer_on_the_card, "README.md: .*holds"),
    ],
)
def test_a_bad_folder_is_refused_before_any_request(own_copy, hub, publish, spoil, message):
    spoil(own_copy / NAME)
    with pytest.raises(DataError, match=message):
        publish(own_copy / NAME)
    assert not hub.requests


def test_a_licence_that_the_hub_does_not_know_is_refused_before_any_request(own_copy, hub, publish):
    card = own_copy / LEROBOT / "README.md"
    card.write_text(card.read_text().replace("task_categories:", "license: apache2\ntask_categories:"))
    rewrite_manifest(
        card.parent, files=read_manifest(card.parent).files | {"README.md": Checksum.of_file(card)}
    )
    with pytest.raises(DataError, match=r"_lerobot/README.md: .*'apache2'.*Did you mean apache-2.0"):
        publish(own_copy)
    assert not hub.requests


def test_wrong_calls(own_copy, hub, publish):
    with pytest.raises(UsageError, match="--with-analysis"):
        publish(own_copy / ANALYSIS)
    for flag in ("public", "with_analysis", "overwrite", "allow_unscanned", "dry_run"):
        with pytest.raises(UsageError, match=f"{flag} must be True or False"):
            publish(own_copy, **{flag: "false"})
    with pytest.raises(DataError, match="no such folder"):
        publish(own_copy / "typo")
    (own_copy / NAME).rename(own_copy / "two words")
    with pytest.raises(DataError, match=r"cannot name a Hub repository.*--name"):
        publish(own_copy)
    assert not hub.requests


def test_a_dry_run_lists_files_and_sizes_with_no_token_or_request(small, hub, client):
    flags = ("--dry-run", "--list-files")
    lines = client(lambda: run_command("publish", small.out, "me", *flags), token="").stdout.splitlines()
    assert [line.partition(",")[0] for line in lines if line.startswith("me/")] == [
        f"me/{NAME}: private",
        f"me/{LEROBOT}: private",
    ]
    shard = shard_path(small.out / NAME, 0)
    assert ["data/chunk-000/episode-000000.arrow", f"{shard.stat().st_size / 1000:.1f}", "kB"] in map(
        str.split, lines
    )
    assert not hub.requests
