import re
import runpy
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import pytest
from pydantic import Json, ValidationError

from stepwell.db.database import Partition
from stepwell.db.keys import Keyspace
from stepwell.db.scripts import Duration, Hash, Name, Script, Verbatim, script
from tests.support.scripts import ROOT, all_scripts


class Pair(NamedTuple):
    name: Name
    wait: Duration | None


@pytest.fixture
def stub(tmp_path, database):
    """Makes a stub with this signature for this Lua, and gives it its sender."""

    def make(parameters, result, lua):
        (tmp_path / "lua").mkdir()
        (tmp_path / "lua/echo.lua").write_text(f"#!lua\n{lua}")
        module = tmp_path / "module.py"
        module.write_text(f"@script\nasync def _echo(sender, {parameters}) -> {result}: ...")
        known = {"Duration": Duration, "Hash": Hash, "Iterable": Iterable, "Json": Json}
        known |= {"Name": Name, "Pair": Pair, "Verbatim": Verbatim, "script": script}
        echo = runpy.run_path(str(module), known)["_echo"]
        return partial(echo, Partition(database, Keyspace.of_tenant("app", "acme")))

    return make


async def test_includes_are_relative_to_their_file_and_come_once(tmp_path, database):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/one.lua").write_text("local one = 1\n--include two.lua")
    (tmp_path / "lib/two.lua").write_text("local two = one + 1\n--include one.lua")
    (tmp_path / "sum.lua").write_text(
        "#!lua\n--include lib/one.lua\n--include lib/../lib/two.lua\nreturn one + two"
    )
    script = Script(tmp_path / "sum.lua")
    assert script.source.count("local two") == 1
    assert await database.execute("SCRIPT", "LOAD", script.source) == script.sha.encode()
    assert await database.execute("EVALSHA", script.sha, 0) == 3


async def test_only_functions_that_are_called_are_sent(tmp_path, database):
    spare = (
        f"local function spare{n}()\n  return spare{n + 1}()\nend\n" for n in range(300, 0, -1)
    )
    (tmp_path / "sum.lua").write_text(
        "#!lua\nlocal function one() return 1 end\n"
        "local function two()\n  local half = one()\n\n  return half * 2\nend\n"
        f"{''.join(spare)}"
        "local function three()\n  -- Without spare1.\n  return two() + 1\nend\n"
        "local by_name = {three = three}\nreturn by_name.three()"
    )
    source = Script(tmp_path / "sum.lua").source
    assert "function spare" not in source
    assert await database.execute("EVAL", source, 0) == 3


def test_each_script_has_one_stub_and_each_stub_a_script():
    files = [path for path in ROOT.rglob("*.lua") if path.read_text().startswith("#!lua")]
    assert sorted(each.path for each in all_scripts()) == sorted(files)


async def test_each_script_declares_its_stubs_parameters_and_uses_them(database):
    for each in all_scripts():
        assert await database.execute("SCRIPT", "LOAD", each.source) == each.sha.encode()
        assert each._reader or each._signature.return_annotation is None
        code = re.sub("--.*", "", each.path.read_text())
        for name in list(each._signature.parameters)[1:]:
            uses = len(re.findall(rf"\b{name}\b", code)) - 1
            assert uses or (name == "queue" and "queue.lua" in each.path.read_text()), each.path


def test_no_library_is_left_unused():
    sources = "".join((each.metered or each).source for each in all_scripts())
    for path in ROOT.rglob("*.lua"):
        if not (text := path.read_text()).startswith("#!lua"):
            assert max(text.splitlines(), key=len) in sources, path


@pytest.mark.parametrize(
    "lua",
    [
        "local run = arguments()",
        "local run, token, lease = arguments()",
        "local run, holder = arguments()",
        "local token, run = arguments()",
        "local run, token = arguments()\nreturn ARGV[3]",
        "return 1",
    ],
    ids=["missing", "extra", "misnamed", "reordered", "by position", "none"],
)
async def test_a_script_that_differs_from_its_stub_is_never_sent(stub, lua):
    with pytest.raises(TypeError, match=r"echo.lua declares .* takes \['run', 'token'\]"):
        await stub("run: str, token: str", "None", lua)("r", "t")


@pytest.mark.parametrize(
    ("kind", "given", "in_lua"),
    [
        ("str", "", ""),
        ("Name", "a b:{c}", "a%20b%3A%7Bc%7D"),
        ("int", 7, 7),
        ("int | None", 0, 0),
        ("int | None", None, None),
        ("Verbatim[int]", 100_000_000, "100000000"),
        ("Duration", 1.0001, 1001),
        ("bool", False, False),
        ("bool | None", False, False),
        ("bool | None", None, None),
        ("dict[str, int] | None", {"a": 1}, {"a": 1}),
        ("dict[str, int] | None", None, None),
        ("Pair", Pair("a b", 2), {"name": "a%20b", "wait": 2000}),
        ("Iterable[Pair]", [("a", None), ("b", 1)], [{"name": "a"}, {"name": "b", "wait": 1000}]),
    ],
)
async def test_an_argument_arrives_as_its_annotation_says(stub, kind, given, in_lua):
    lua = "local first, it = arguments()\nreturn cjson.encode({first = first, it = it})"
    echo = stub(f"first: Pair, it: {kind}", "Json[dict]", lua)
    by_position, by_name = await echo(("x", 1), given), await echo(it=given, first=("x", 1))
    assert by_position == by_name
    assert type(by_name.get("it")) is type(in_lua)
    assert (by_name["first"], by_name.get("it")) == ({"name": "x", "wait": 1000}, in_lua)


async def test_a_reply_is_read_as_the_return_type(stub):
    lua = "local count = arguments()\nreturn {'a%20b', {'n', count}, false}"
    echo = stub("count: str", "tuple[Name, Hash[int], str | None]", lua)
    assert await echo("3") == ("a b", {"n": 3}, None)
    with pytest.raises(ValidationError):
        await echo("three")
    with pytest.raises(TypeError, match="missing a required argument: 'count'"):
        await echo()
