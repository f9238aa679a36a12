import importlib
import sys
import textwrap
import uuid

import pytest


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Loads a version of a skill as a worker does, and returns its package and `models` module."""
    monkeypatch.syspath_prepend(tmp_path)
    packages = []

    def load(source):
        packages.append(package := f"_stepwell_{uuid.uuid4().hex}")
        (tmp_path / package / "shop").mkdir(parents=True)
        (tmp_path / package / "shop" / "models.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return package, importlib.import_module(f"{package}.shop.models")

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
