"""The `robomme-lerobot-train` command. LeRobot parses the flags itself, from `sys.argv`."""

import sys

from robomme_data.cli.output import FAILED, WRONG_CALL, say
from robomme_data.core.errors import DataError, UsageError


def main() -> None:
    """Run LeRobot's training on history windows, and report an expected failure without a traceback."""
    try:
        _train()
    except DataError as error:
        say(f"error: {error}", err=True)
        sys.exit(FAILED)
    except UsageError as error:
        say(f"error: {error}", err=True)
        sys.exit(WRONG_CALL)


def _train() -> None:
    try:
        from robomme_data.training.lerobot.training import train_from_command_line
    except ImportError as error:
        advice = "Run pip install 'lerobot[training]==0.7.1'"
        raise UsageError(f"this command needs lerobot 0.7.1 ({error}). {advice}") from error
    train_from_command_line()


if __name__ == "__main__":
    main()
