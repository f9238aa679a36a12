"""The `stepwell` command."""

import os
import signal
import sys


def main() -> None:
    if os.getpid() == 1:  # A container's first process gets only the signals that it handles.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        from stepwell.core.loops import collect_seldom

        collect_seldom()
        from stepwell.cli import main as commands
    except KeyboardInterrupt:  # The imports take long enough for a Ctrl-C.
        sys.exit(128 + signal.SIGINT)
    commands.main()


if __name__ == "__main__":
    main()
