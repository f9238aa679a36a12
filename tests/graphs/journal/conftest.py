import itertools

import pytest

from stepwell.testing import run_skill
from tests.support.deployment import write_skill


@pytest.fixture
def play(tmp_path, monkeypatch):
    """`run_skill` on a skill made of `source`. Its result also has the `marks` that were made."""
    monkeypatch.setenv("PROBE_FOLDER", str(tmp_path))
    (tmp_path / "test").mkdir()
    numbers = itertools.count()

    class Played:
        def __init__(self, result):
            self.__dict__.update(vars(result))
            path = tmp_path / "test" / "marks"
            lines = path.read_text().splitlines() if path.exists() else []
            self.marks = [line.partition(" ")[2] for line in lines]
            self.kinds = [question.kind for question in self.questions]
            path.unlink(missing_ok=True)

    def play(source, manifest="", input=None, **options):
        # A version's modules are imported once, and these may keep state.
        folder = write_skill(
            tmp_path / "skill", source, manifest, fresh=f"# {tmp_path} {next(numbers)}"
        )
        return Played(run_skill(folder, input, **options))

    return play
