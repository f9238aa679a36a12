"""The `stepwell` command."""

import signal
import sys


def main() -> None:
    try:
        from stepwell.cli import main as commands
    except KeyboardInterrupt:  # The imports take long enough for a Ctrl-C.
        sys.exit(128 + signal.SIGINT)
    commands.main()


if __name__ == "__main__":
    main()
