"""The `robomme-lerobot-train` command. Its flags are LeRobot's, which reads them from `sys.argv` itself."""

import sys

from robomme_data.cli.output import FAILED, WRONG_CALL, say
from robomme_data.core.errors import DataError, UsageError


def main() -> None:
    try:
        try:
            from robomme_data.training.lerobot.training import run
        except ImportError as error:
            advice = "pip install 'lerobot[training]==0.7.1'"
            raise UsageError(f"this command needs lerobot 0.7.1 ({error}): {advice}") from error
        run()
    except (DataError, UsageError) as error:
        say(f"error: {error}", err=True)
        sys.exit(FAILED if isinstance(error, DataError) else WRONG_CALL)


if __name__ == "__main__":
    main()
