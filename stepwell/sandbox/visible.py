"""What a command may read of the machine: the system's programs and the worker's Python."""

import importlib.metadata
import importlib.util
import json
import os
import site
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# A list of what is needed, and not all of /etc, where keys and passwords are kept too.
_SYSTEM = {
    "/": "bin lib lib32 lib64 sbin usr",
    # Named so that they stay visible even if one of them is the worker's folder.
    "/usr": "bin lib local local/bin share",
    "/etc": "alternatives ld.so.cache localtime timezone os-release mime.types magic protocols "
    "services fonts papersize ca-certificates crypto-policies ssl/certs ssl/cert.pem "
    "ssl/openssl.cnf pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf "
    "ImageMagick-* chromium.d ghostscript java java-* libreoffice matplotlibrc perl "
    "python3 python3.* R texmf xml",
    "/var": "cache/fontconfig lib/ghostscript lib/libreoffice lib/texmf spool/libreoffice",
}
NOT_PROGRAMS = [Path("/usr", name) for name in ("src", "local/etc", "local/src", "local/var")]
"""Where applications keep their code, settings and data among the system's programs."""

# Not the whole prefix, which may be the project's folder, or hold conda's other environments.
_OF_A_PREFIX = "bin etc/fonts fonts include lib lib64 libexec pyvenv.cfg share ssl"
_MARKS_OF_A_PROJECT = (".env", ".git", "pyproject.toml", "setup.py", "stepwell.toml")


@cache
def readable() -> frozenset[Path]:
    prefixes = (sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix)
    patterns = [*_SYSTEM.items(), *((prefix, _OF_A_PREFIX) for prefix in set(prefixes))]
    found = {
        path for at, names in patterns for name in names.split() for path in Path(at).glob(name)
    }
    found.update(_interpreters())
    for folder in _site_folders():
        found.update([folder], _added_by_path_files(folder), _editable_modules(folder))
    return frozenset(path for path in found if path.exists())


def _interpreters() -> Iterator[Path]:
    """The worker's own, and each link on the way from there to the program."""
    path = Path(sys.executable)
    yield path
    while path.is_symlink():
        yield (path := Path(os.path.normpath(path.parent.resolve() / path.readlink())))


def _site_folders() -> list[Path]:
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in (*site.getsitepackages(), *users)]


def _added_by_path_files(folder: Path) -> Iterator[Path]:
    """An editable install may put a whole project on the path. Only its packages are shown."""
    for file in folder.glob("*.pth"):
        for line in os.fsdecode(file.read_bytes()).splitlines():
            if not line.strip() or line.startswith(("#", "import ", "import\t")):
                continue
            added = Path(os.path.normpath(folder / line.rstrip()))
            if any((added / mark).exists() for mark in _MARKS_OF_A_PROJECT):
                yield from (each.parent for each in added.glob("*/__init__.py"))
            else:
                yield added


def _editable_modules(folder: Path) -> Iterator[Path]:
    """Those that an import hook finds, as setuptools installs them."""
    for record in folder.glob("*.dist-info/direct_url.json"):
        if not json.loads(record.read_bytes()).get("dir_info", {}).get("editable"):
            continue
        distribution = importlib.metadata.Distribution.at(record.parent)
        names = (distribution.read_text("top_level.txt") or "").split()
        for name in filter(str.isidentifier, names):
            if spec := importlib.util.find_spec(name):
                places = spec.submodule_search_locations or filter(None, [spec.origin])
                yield from (Path(place) for place in places if Path(place).is_absolute())
