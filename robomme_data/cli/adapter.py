"""The `robomme-data adapter` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robomme_data.cli.output import JsonFlag, say, say_json

_CHECKOUT_HELP = "A checkout of RMBench, with its submodule XPolicyLab."
_NAME_HELP = "The launcher's --policy-name, under which RMBench stores the results."


def adapter(
    checkout: Annotated[Path, Argument(metavar="CHECKOUT", help=_CHECKOUT_HELP)],
    *,
    name: Annotated[str, Option("--name", metavar="NAME", help=_NAME_HELP)] = "served",
    as_json: JsonFlag = False,
) -> None:
    """Write the adapter that RMBench's multi-task launcher needs to evaluate a served policy."""
    from robomme_data.evaluation.serving.rmbench_adapter import write_adapter

    folder = write_adapter(checkout.expanduser(), name)
    if as_json:
        say_json({"folder": folder})
        return
    say(f"Wrote {folder}. Start `robomme-data serve`, and give the launcher these flags:")
    say(f"  --policy-name {name} --enable-remote --policy-server-ip HOST --policy-server-port PORT")
