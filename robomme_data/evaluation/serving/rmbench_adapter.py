"""Write the *adapter* through which RMBench's multi-task launcher evaluates a policy that `serve` serves.

The launcher runs `XPolicyLab/policy/NAME/setup_eval_env_client.sh` for each task, even if the server is
remote. That script only starts the simulator's client, so one adapter fits every policy.
"""

import re
from pathlib import Path

from robomme_data.core.arguments import PathArgument, check_arguments
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.files import write_atomically

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")  # The launcher takes no other characters.
_NEEDED_FILES = {
    "scripts/eval_policy_multitask.py": "Pass the root of a current checkout of RMBench.",
    "XPolicyLab/utils/setup_env_client.sh": "Run `git submodule update --init XPolicyLab` in the checkout.",
}

_SCRIPT = """\
#!/usr/bin/env bash
# Written by robomme-data. It starts RMBench's simulator as a client of a running `robomme-data serve`.
set -euo pipefail

# The launcher's third and fifth arguments, the checkpoint and the action type, come again in `info`.
benchmark=$1 task=$2 robot=$4 seed=$6 gpu=$7 conda_env=$8 info=$9 port=${10} host=${11:-localhost}
adapter=$(cd "$(dirname "$0")" && pwd)
checkout=$(cd "$adapter/../../.." && pwd)
utils=$checkout/XPolicyLab/utils

exec bash "$utils/setup_env_client.sh" "$utils" "$adapter/deploy.yml" "$conda_env" "$port" \\
    "$benchmark" "$task" "$robot" "$(basename "$adapter")" "$info" "$checkout" "$seed" "$gpu" "$host"
"""
_SETTINGS = """\
# Written by robomme-data. The launcher's --num-workers overrides eval_batch.
protocol: ws
eval_batch: false
"""
_CONTENTS = {"setup_eval_env_client.sh": _SCRIPT.encode(), "deploy.yml": _SETTINGS.encode()}


@check_arguments
def adapter(checkout: PathArgument, *, name: str = "served") -> Path:
    """Write the adapter that RMBench's multi-task launcher needs to evaluate a served policy.

    Args:
        checkout: A checkout of RMBench, with its submodule XPolicyLab. None of its files is replaced.
        name: The launcher's `--policy-name`, under which RMBench stores the results.

    Returns:
        The adapter's folder.
    """
    checkout = Path(checkout)
    if not _NAME.fullmatch(name):
        raise UsageError(f"the name must have only letters, digits, '_', '.' and '-', not {name!r}")
    for needed_file, advice in _NEEDED_FILES.items():
        if not (checkout / needed_file).is_file():
            raise DataError(Problem(checkout, f"has no {needed_file}", advice=advice))

    folder = checkout / "XPolicyLab" / "policy" / name
    if folder.exists() and not _has_only_our_files(folder):
        raise DataError(Problem(folder, "has files of another adapter", advice="Choose another --name."))
    for file_name, content in _CONTENTS.items():
        write_atomically(folder / file_name, content)
    return folder


def _has_only_our_files(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    return all(path.is_file() and path.read_bytes() == _CONTENTS.get(path.name) for path in folder.iterdir())
