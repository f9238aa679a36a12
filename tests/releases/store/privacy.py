"""Finding, in a store that is about to be published, the names of the machine that wrote it."""

import getpass
import gzip
import re
import socket
import sys
from pathlib import Path

# A short name turns up by chance among vectors and ciphertext, but not within so much text.
_TEXT = re.compile(rb"[\t\r\n -~]{12,}")
_OWNER_FIELD = rb"ustar\x0000([^\0]+)"


def private_names(scratch):
    folders = [scratch, Path(__file__).parents[3], Path.home(), sys.prefix]
    return [*map(str, folders), socket.gethostname(), getpass.getuser()]


def names_in(file, names):
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    text = b"\n".join(_TEXT.findall(content) + re.findall(_OWNER_FIELD, content))
    return [name for name in names if re.search(_as_a_word(name.encode()), text)]


def _as_a_word(name):
    start = rb"(?<![A-Za-z0-9])" if name[:1].isalnum() else b""
    return start + re.escape(name) + rb"(?![A-Za-z0-9])"
