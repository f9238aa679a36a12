"""What a network is trained from, how hard, and where it goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.core.files import writing
from stepwell.improve.tuning.judging.verdict import Verdict
from stepwell.models.tuned_folders import write_record


@dataclass(frozen=True)
class Recipe:
    base: str
    """A model on Hugging Face, or a folder."""
    out: Path
    epochs: int
    learning_rate: float

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate <= 1:
            raise InvalidInputError("Give a --learning-rate above 0, and at most 1.")
        # A model in use must not change under its name: vectors and skill versions rely on it.
        if self.out.is_file() or (self.out.is_dir() and any(self.out.iterdir())):
            raise ConflictError(f"{self.out} exists and may be in use.", "Give --out a new folder.")

    @property
    def source(self) -> str:
        """The base, by a name that holds in any working folder."""
        folder = Path(self.base).expanduser()
        return str(folder.resolve()) if folder.is_dir() else self.base

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder beside `out`, which is deleted unless `adopt` has moved it."""
        parent = self.out.resolve().parent
        with writing(self.out, "Check the path, its permissions and the room on the disk."):
            parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(
                prefix=".tuning-", dir=parent, ignore_cleanup_errors=True
            ) as scratch:
                Path(scratch, "model").mkdir()
                yield Path(scratch, "model")

    def adopt(self, draft: Path, verdict: Verdict) -> None:
        """Move a better model to `out` in one rename, so that it is either absent or whole."""
        if verdict.adopted:
            made = {"base": self.base, "epochs": self.epochs, "learning_rate": self.learning_rate}
            write_record(draft, made | verdict.model_dump())
            draft.rename(self.out.resolve())
