"""The adapter for RMBench's launcher passes each argument on, and replaces nobody's files."""

import subprocess

import pytest

from tests.running import run_command


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "RM Bench"
    files = {
        "scripts/eval_policy_multitask.py": "",
        "XPolicyLab/utils/setup_env_client.sh": 'printf "%s\\n" "$@"',
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    return root


def test_the_launchers_arguments_reach_xpolicylab_in_its_order(checkout):
    for _ in range(2):
        assert "--policy-name mine" in run_command("adapter", str(checkout), "--name", "mine").stdout
    folder, info = checkout / "XPolicyLab/policy/mine", "ckpt_name=a b,action_type=joint"
    arguments = ["RMBench", "swap_T", "a b", "aloha", "joint", "7", "3", "sim", info, "8001", "server"]
    output = subprocess.check_output(["bash", folder / "setup_eval_env_client.sh", *arguments], text=True)
    assert output.splitlines() == [
        *(str(checkout / "XPolicyLab/utils"), str(folder / "deploy.yml"), "sim", "8001", "RMBench", "swap_T"),
        *("aloha", "mine", info, str(checkout), "7", "3", "server"),
    ]
    assert "protocol: ws" in (folder / "deploy.yml").read_text()


def test_a_wrong_place_is_refused(checkout):
    other = checkout / "XPolicyLab/policy/served/deploy.yml"
    other.parent.mkdir(parents=True)
    other.write_text("theirs")
    assert "files of another adapter" in run_command("adapter", str(checkout), expect=1).stderr
    assert [path.read_text() for path in other.parent.iterdir()] == ["theirs"]
    assert "only letters" in run_command("adapter", str(checkout), "--name", "../up", expect=2).stderr
    (checkout / "XPolicyLab/utils/setup_env_client.sh").unlink()
    assert "git submodule update" in run_command("adapter", str(checkout), "--name", "mine", expect=1).stderr
