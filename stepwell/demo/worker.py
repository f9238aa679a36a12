"""`stepwell worker`, tied to the demo: it ends when its input closes, however the demo ends."""

import os
import runpy
import threading


def _end_with_input() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_input, daemon=True).start()
    runpy.run_module("stepwell", run_name="__main__")
