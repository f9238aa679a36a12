"""Searching the bytes of the embedded stores."""

from stepwell.embedded import sparse


def files_holding(folder, text):
    """Qdrant's files are mostly holes, which are not read."""
    return [
        path.relative_to(folder)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and any(text.encode() in part for part in _parts(path))
    ]


def _parts(path):
    with path.open("rb") as file:
        for start, length in sparse.extents(path):
            file.seek(start)
            yield file.read(length)
