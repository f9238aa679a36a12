"""Images that a model reads, at a size that every provider takes."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

from stepwell.core.errors import InvalidInputError, describe

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
"""The worker decodes them outside the sandbox, so it tries none of Pillow's rarer formats."""

_SIDE = 1568  # Past this, providers scale an image down themselves.
_BYTES = 1 << 20
_MOST_PIXELS = 64_000_000
_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")


@dataclass(frozen=True)
class Picture:
    """What `read_file` gives for an image. State keeps this, and never the image's bytes."""

    path: str
    digest: str | None
    """Of its blob. None for a file of the skill."""
    width: int
    height: int

    @classmethod
    def among(cls, stored: Any) -> Self | None:
        """From a recorded result, or from a message's artifact, which a caller may have written."""
        match stored:
            case {"path": str(), "digest": str() | None, "width": int(), "height": int()}:
                return cls(stored["path"], stored["digest"], stored["width"], stored["height"])
        return None

    def __str__(self) -> str:
        shown = _fitted(self.width, self.height)
        scaled = ", scaled to {} x {}".format(*shown) if shown != (self.width, self.height) else ""
        return f"{self.path} is an image of {self.width} x {self.height} pixels{scaled}."


def is_image(data: bytes) -> bool:
    return data.startswith(_SIGNATURES) or (data[:4], data[8:12]) == (b"RIFF", b"WEBP")


def size_of(data: bytes, name: str) -> tuple[int, int] | None:
    """The width and the height, or None if it is no image. A damaged one raises."""
    if not is_image(data):
        return None
    with _decoded(data, name) as image:
        return image.size


def for_a_model(data: bytes, name: str) -> tuple[str, bytes]:
    """A media type and a content. An animation gives its first frame."""
    kept = _kept(hashlib.sha256(data).digest())
    if not kept:
        kept.append(_converted(data, name))
    return kept[0]


@lru_cache(maxsize=32)
def _kept(digest: bytes) -> list[tuple[str, bytes]]:
    """Each request of a turn sends the same images. By digest, since an original may be large."""
    return []


def _converted(data: bytes, name: str) -> tuple[str, bytes]:
    from PIL import Image

    with _decoded(data, name) as image:
        is_small = len(data) <= _BYTES and max(image.size) <= _SIDE
        if is_small and image.format in ("PNG", "JPEG") and _is_plain(image):
            return f"image/{image.format.lower()}", data
        if image.mode == "I;16":  # Converting it would cut off all but the darkest greys.
            image = image.point(lambda value: value / 257)
        small = image.convert("RGBA").resize(_fitted(*image.size))
    flat = Image.new("RGB", small.size, "white")  # Black text on nothing must stay legible.
    flat.paste(small, mask=small)
    for format, quality in (("png", 0), ("jpeg", 85), ("jpeg", 50), ("jpeg", 15)):
        flat.save(content := io.BytesIO(), format, quality=quality)
        if content.tell() <= _BYTES:
            break
    return f"image/{format}", content.getvalue()


def _is_plain(image: "Image") -> bool:
    """Whether every provider sees in the file what we do."""
    is_turned = "exif" in image.info
    is_animated = getattr(image, "is_animated", False)
    is_opaque = image.mode in ("1", "L", "P", "RGB") and "transparency" not in image.info
    return is_opaque and not (is_turned or is_animated)


@contextmanager
def _decoded(data: bytes, name: str) -> Iterator["Image"]:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise ValueError(f"it has over {_MOST_PIXELS:,} pixels")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Exception as error:  # Pillow's errors share no narrower base.
        raise InvalidInputError(
            f"{name!r} cannot be read as an image ({describe(error)}).",
            "Have a script or a command make it again, or make it smaller.",
        ) from error


def _fitted(width: int, height: int) -> tuple[int, int]:
    scale = min(_SIDE / max(width, height), 1)
    return max(round(width * scale), 1), max(round(height * scale), 1)
