"""`robomme-data convert`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from robomme_data.cli.output import JsonFlag, say, say_json, say_table
from robomme_data.cli.progress import progress_bar
from robomme_data.conversion.options import OPTIONS
from robomme_data.core.wording import byte_size, counted

if TYPE_CHECKING:
    from robomme_data.conversion.run import Conversion

_SOURCE_HELP = "A collection, a tree of them, an archive, one episode file, or hf://datasets/USER/NAME."

_Command = TypeVar("_Command")


def _flag(name: str) -> Any:
    """The annotation that makes typer offer one of `convert`'s options."""
    option = OPTIONS[name]
    kind = option.type if option.default is not None else option.type | None
    return Annotated[kind, Option(option.flag, metavar=option.metavar, help=option.help)]


def with_flags(*names: str) -> Callable[[_Command], _Command]:
    """Adds these options to a command that takes `**flags`."""

    def add(command: Any) -> Any:
        *own, as_json, _ = inspect.signature(command).parameters.values()
        defaults = {
            name: ",".join(each) if isinstance(each := OPTIONS[name].default, tuple) else each
            for name in names
        }
        added = [as_json.replace(name=name, annotation=_flag(name), default=defaults[name]) for name in names]
        command.__signature__ = inspect.Signature([*own, *added, as_json])
        command.__annotations__ = {
            name: each.annotation for name, each in command.__signature__.parameters.items()
        }
        return command

    return add


@with_flags(*OPTIONS)
def convert(
    source: Annotated[str, Argument(help=_SOURCE_HELP)],
    out: Annotated[Path, Argument(help="Gets NAME/, NAME_lerobot/ and NAME_analysis/.")],
    *,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Convert episodes. Run it again to resume or to update."""
    from robomme_data.conversion import run

    with progress_bar("Converting", "images") as progress:
        result = run.convert(source, out, progress=progress, **flags)
    if as_json:
        say_json(result)
    elif flags["shard"]:
        say_summary(result)
        say("Once every shard is done, run the same command without --shard to finalize.")
    else:
        say_summary(result)
        say_next_step(result)


def say_summary(result: "Conversion") -> None:
    from robomme_data.targets import TARGETS

    for dataset in result.datasets:
        reused = dataset.episodes - dataset.encoded_episodes
        episodes = counted(dataset.episodes, "episode") + (f" ({reused:,} reused)" if reused else "")
        sizes = f"{episodes}, {counted(dataset.rows, 'row')}, {counted(len(dataset.cameras), 'camera')}"
        say(f"{dataset.name}: {sizes}; colour order: {', '.join(dataset.color_rules)}")
        say_table(
            [
                (shown_path(folder), byte_size(dataset.sizes[kind]), TARGETS[kind].purpose)
                for kind, folder in dataset.folders.items()
            ]
        )
    skipped = f", skipping {counted(len(result.skipped), 'fault')}" if result.skipped else ""
    say(f"Encoded {counted(result.images, 'image')} in {result.seconds:.1f} s{skipped}.")


def say_next_step(result: "Conversion") -> None:
    from robomme_data.cards.card import python_string
    from robomme_data.dataset.finding import name_leads_to

    dataset = result.datasets[0]
    kind, folder = next(iter(dataset.folders.items()))
    loader = "load_dataset" if kind == "arrow" else "load_windows"
    source = dataset.name if name_leads_to(dataset.name, kind, folder) else shown_path(folder)
    say(f"\nNext, in Python:\n  from robomme_data import {loader}; ds = {loader}({python_string(source)})")


def shown_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
