"""Who is at the keyboard, for the record."""

import getpass
import os


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
