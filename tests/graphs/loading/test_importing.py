import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import SkillError
from stepwell.graphs.engine.inspection import inspect_skill
from stepwell.graphs.loading.importing import load
from stepwell.skills.reading.folder import SkillFolder
from tests.support.skill_folders import document, graph_source

RECALL = "from stepwell import recall_node\nnode = recall_node(query='q', into='known')"


def folder(files):
    return SkillFolder("a", "", files={name: text.encode() for name, text in files.items()})


def answer(skill):
    return load(skill).graph.compile().invoke({"question": ""})["answer"]


def test_two_versions_keep_their_own_siblings_also_when_imported_lazily():
    source = graph_source(
        "later()", "def later():\n    from .lib.rates import RATE\n    return RATE"
    )
    old, new = (folder({"graph.py": source, "lib/rates.py": f"RATE = {rate}"}) for rate in (1, 2))
    assert load(old).package == f"_stepwell_{old.digest}" != load(new).package
    assert (answer(new), answer(old)) == (2, 1)


def test_skill_reads_its_own_data_files_and_package():
    prelude = "from pathlib import Path\nfrom . import UNIT"
    source = graph_source('(Path(__file__).parent / "data.csv").read_text() + UNIT', prelude)
    assert (
        answer(folder({"graph.py": source, "data.csv": "3", "__init__.py": "UNIT = 'kg'"})) == "3kg"
    )


def test_traceback_shows_the_skills_source():
    with pytest.raises(ZeroDivisionError) as failure:
        answer(folder({"graph.py": graph_source("1 / 0")}))
    assert '{"answer": 1 / 0}' in "".join(traceback.format_exception(failure.value))


def test_threads_that_load_one_version_at_once_import_it_once(tmp_path):
    log = tmp_path / "log"
    prelude = f"import time\nwith open({str(log)!r}, 'a') as log: log.write('x')\ntime.sleep(0.05)"
    skill = folder({"graph.py": graph_source(1, prelude)})
    with ThreadPoolExecutor(8) as threads:
        assert len(set(map(id, threads.map(load, [skill] * 8)))) == 1
    assert log.read_text() == "x"


def test_skill_without_a_graph_runs_none_of_its_python():
    loaded = load(folder({"SKILL.md": document("a"), "__init__.py": "raise SystemExit"}))
    assert (loaded.graph, loaded.lifespan) == (None, None)
    assert (loaded.root / "SKILL.md").is_file()


async def test_lifespan_is_exposed_as_a_context_manager():
    loaded = load(folder({"graph.py": graph_source(1, "async def lifespan():\n    yield 'pool'")}))
    async with loaded.lifespan() as resource:
        assert resource == "pool"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nimport not_installed", "graph.py, line 2.*Install the package.*'not_installed'"),
        ("import sys\nsys.exit(3)", "graph.py, line 2: SystemExit.*__main__"),
        ("from . import raises", r"raises.py, line 2: KeyError"),
        ("from . import garbled", r"garbled.py, line 1: SyntaxError"),
        ("from .absent import x", r"graph.py, line 1: ModuleNotFoundError.*'\.absent'"),
        ("app = 1", "defines no `graph`"),
        ("graph = 1", "type int"),
        (graph_source(1, "lifespan = 1"), "`lifespan`"),
        (graph_source() + "graph.add_edge('reply', 'nowhere')", "nowhere"),
        (graph_source(1, RECALL) + "graph.add_node('recall', node)", "into='known'"),
    ],
    ids=range(10),
)
def test_skill_that_cannot_load_is_refused_at_its_own_line(source, message):
    files = {"graph.py": source, "raises.py": "\n{}['key']", "garbled.py": "def (:"}
    with pytest.raises(SkillError, match=f"Skill 'a'.*{message}"):
        inspect_skill(folder(files))


def test_failed_import_is_tried_afresh(monkeypatch):
    skill = folder({"graph.py": graph_source("KEY", "import os\nKEY = os.environ['LATE_KEY']")})
    with pytest.raises(SkillError, match="LATE_KEY"):
        load(skill)
    monkeypatch.setenv("LATE_KEY", "set")
    assert answer(skill) == "set"
