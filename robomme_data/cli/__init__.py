"""The `robomme-data` command. It takes charge of Ctrl-C before it imports anything slow."""

from robomme_data.cli.interrupts import ending_on_ctrl_c


def main() -> None:
    with ending_on_ctrl_c():
        from robomme_data.cli.commands import app

        app(prog_name="robomme-data")


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from robomme_data.cli.commands import app

    return app
