"""The check of the surface, on small products that change in one way each."""

import importlib.util
import sys
from textwrap import dedent

import pytest

from tests.releases.surface import listing
from tests.releases.surface.commands import cli_surface
from tests.releases.surface.python import blocking_surface, python_surface
from tests.releases.surface.schemas import http_surface, schema_surface

PRODUCT = dedent("""
    from collections.abc import Iterable
    from typing import Annotated, List, Literal, Optional, Union

    import typer
    from fastapi import FastAPI
    from pydantic import BaseModel

    __all__ = ["ShopError", "connect"]

    class ShopError(ValueError): ...

    class Order(BaseModel):
        total: int
        status: Literal["open", "paid"]

    class Orders:
        async def find(self, shop: str, day: str, *, tags: list[str] | None = None) -> Order: ...

    def connect(port: int = 80) -> Orders: ...

    cli = typer.Typer(add_completion=False)

    @cli.command()
    def copy(source: str, times: int, fast: Annotated[bool, typer.Option("--fast")] = False): ...

    @cli.command()
    def show(limit: int = 5): ...

    class Basket(BaseModel):
        item: str
        count: int = 1

    http = FastAPI()

    @http.post("/orders")
    def place(basket: Basket, coupon: str = "") -> Order: ...

    class Settings(BaseModel):
        colour: Literal["red", "blue"] = "red"
""")


@pytest.fixture
def surface_of(tmp_path_factory, monkeypatch):
    def surface_of(old="", new=""):
        assert old in PRODUCT
        file = tmp_path_factory.mktemp("product") / "shop.py"
        file.write_text(PRODUCT.replace(old, new))
        spec = importlib.util.spec_from_file_location("shop", file)
        shop = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "shop", shop)
        spec.loader.exec_module(shop)
        return {
            **python_surface([shop]),
            **cli_surface(shop.cli),
            **http_surface(shop.http.openapi()),
            **schema_surface(("setting",), shop.Settings.model_json_schema()),
        }

    return surface_of


@pytest.fixture
def first(surface_of, tmp_path):
    """The folder of a release of the unchanged product."""
    listing.record(tmp_path / "1.0", surface_of(), "")
    return tmp_path / "1.0"


def upgrading(*names, version="2.0", heading="Upgrading"):
    steps = "".join(f"- Change your use of `{name}`.\n" for name in names)
    return f"## {version}\n\n### {heading}\n\n{steps}\n"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('["ShopError", ', "[", "shop > ShopError is gone"),
        ("(ValueError)", "(Exception)", "class ShopError: was [is a ValueError]"),
        ("def find", "def search", "Orders > find is gone"),
        ("async def find", "def find", "Orders > find: was [async]"),
        ("day: str", "date: str", "find > day is gone"),
        ("shop: str, day: str", "day: str, shop: str", "find > shop: was [position 0]"),
        ("day: str, *", "*, day: str", "find > day: was [position 1]"),
        ("day: str, *", "day: str, /, *", "find > day is gone"),
        ("*, tags", "*, user: str, tags", "find > user is new and required"),
        ("port: int = 80", "port: int", "connect > port: now required"),
        ("port: int = 80", "port: int = 81", "connect > port: was [default 80]"),
        ("list[str] | None", "list[str]", "find > tags: was [takes null]"),
        ("total: int", "amount: int", "class Order > total is gone"),
        ("total: int", "total: str", "class Order > total: was [gives int]"),
        ("total: int", "total: int | None", "class Order > total: now may be null"),
        ('"paid"', '"settled"', 'class Order > status: was [gives "paid"]'),
        ("def show", "def view", "cli > show is gone"),
        ('"--fast"', '"--quick"', "cli > copy > --fast is gone"),
        ("source: str, times: int", "times: int, source: str", "cli > copy > #0: was"),
        ("limit: int = 5", "what: str, limit: int = 5", "cli > show > #0 is new and required"),
        ("limit: int = 5", "limit: Annotated[int, typer.Option()]", "--limit: now required"),
        ("http.post", "http.put", "/orders POST is gone"),
        ('coupon: str = ""', "coupon: str", "POST > query coupon: now required"),
        ("count: int = 1", "count: int = 1; size: int", "POST > body > size is new and required"),
        ("item: str", "article: str", "POST > body > item is gone"),
        ("total: int", "amount: int", "POST > 200 > total is gone"),
        ("colour:", "color:", "setting > colour is gone"),
        ('"red", "blue"', '"red", "green"', 'setting > colour: was [takes "blue"]'),
    ],
)
def test_break_is_named_and_cannot_be_recorded(old, new, complaint, surface_of, first):
    with pytest.raises(listing.BrokenPromiseError) as refusal:
        listing.record(first.with_name("2.0"), surface_of(old, new), "")
    assert complaint in str(refusal.value)
    assert list(first.parent.iterdir()) == [first]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("(ValueError)", "(Exception)", "ShopError"),
        ("def find", "def search", "find()"),
        ("port: int = 80", "port: int = 81", "port"),
        ("*, tags", "*, user: str, tags", "user"),
        ('"--fast"', '"--quick"', "--fast"),
        ("source: str, times: int", "times: int, source: str", "copy"),
        ("http.post", "http.put", "/orders"),
        ('coupon: str = ""', "coupon: str", "coupon"),
        ("colour:", "color:", "colour"),
    ],
)
def test_break_is_allowed_once_its_upgrade_step_names_it(old, new, name, surface_of, first):
    now, second = surface_of(old, new), first.with_name("2.0")
    with pytest.raises(listing.BrokenPromiseError, match=f"`{name.removesuffix('()')}`: "):
        listing.record(second, now, upgrading("another"))
    for folder in (second, first.with_name("10.0")):
        listing.record(folder, now, upgrading("another", version="10.0") + upgrading(name))
        assert listing.read(folder) == now


@pytest.mark.parametrize(
    "changelog",
    [
        upgrading("port", version="1.0"),
        upgrading() + upgrading("port", version="1.0"),
        upgrading("port", heading="Added"),
        upgrading() + "### Fixed\n\n- `port`\n",
        upgrading() + "- Give a port.\n",
        upgrading("report", "connect"),
    ],
    ids=["same version", "section below", "other heading", "next heading", "prose", "other names"],
)
def test_name_elsewhere_in_the_changelog_allows_no_break(changelog, surface_of, first):
    with pytest.raises(listing.BrokenPromiseError, match="connect > port"):
        listing.record(first.with_name("2.0"), surface_of("= 80", "= 81"), changelog)


def test_upgrade_step_may_name_the_function_of_an_argument(surface_of, first):
    now, second = surface_of("= 80", "= 81"), first.with_name("2.0")
    with pytest.raises(listing.BrokenPromiseError, match="connect > port"):
        listing.record(second, now, upgrading("find(port)"))
    listing.record(second, now, upgrading("connect(port)"))


@pytest.mark.parametrize(
    ("vague", "exact"),
    [("gives str", 'gives "open"'), ("gives list[dict[str, anything]]", "gives list[dict Line]")],
)
def test_result_may_get_a_more_exact_type_and_may_not_lose_it(vague, exact):
    then, now = ({("python", "order"): {trait}} for trait in (vague, exact))
    assert not list(listing.breaks(then, now))
    assert list(listing.breaks(now, then))
    assert list(listing.breaks(then, {("python", "order"): {"gives list[Line]"}}))


def test_upgrade_step_covers_no_break_of_its_own_release(surface_of, first):
    listing.record(first.with_name("2.0"), surface_of("= 80", "= 81"), upgrading("port"))
    with pytest.raises(listing.BrokenPromiseError, match=r"Release 2\.0 promised"):
        listing.record(first.with_name("3.0"), surface_of("= 80", "= 82"), upgrading("port"))


def test_version_in_progress_may_take_back_what_it_added(surface_of, first):
    second, now = first.with_name("2.0"), surface_of()
    listing.record(second, surface_of("*, tags", "*, limit: int = 5, tags"), "")
    with pytest.raises(AssertionError, match="find > limit is gone"):
        listing.require_recorded(second, now)
    listing.record(second, now, "")
    assert listing.read(second) == now


@pytest.mark.parametrize(
    ("old", "new", "addition"),
    [
        ('["ShopError", ', '["ShopError", "Order", ', "shop > Order"),
        ("class Orders:", "class Orders:\n    def drop(self, id: str): ...", "Orders > drop > id"),
        ("*, tags", "*, limit: int = 5, tags", "find > limit"),
        ("day: str", 'day: str = "today"', 'find > day: default "today"'),
        ("list[str] | None", "Iterable[str] | None", "find > tags: takes Iterable[str]"),
        ("total: int", "total: int; tax: int", "class Order > tax"),
        ('"paid"', '"paid", "void"', 'status: gives "void"'),
        ("limit: int = 5", "limit: int = 5, skip: int = 0", "cli > show > --skip"),
        ("count: int = 1", "count: int = 1; size: int = 0", "POST > body > size"),
        ('Literal["red", "blue"]', "str", "setting > colour: takes string"),
    ],
)
def test_addition_only_has_to_be_recorded(old, new, addition, surface_of, first):
    now, second = surface_of(old, new), first.with_name("2.0")
    with pytest.raises(AssertionError, match="record it with `make release-records`") as refusal:
        listing.require_recorded(first, now)
    assert addition in str(refusal.value)
    listing.record(second, now, "")
    listing.require_recorded(second, now)
    with pytest.raises(listing.BrokenPromiseError):
        listing.require_kept(first.with_name("3.0"), surface_of(), "")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("list[str] | None", "Optional[List[str]]"),
        ("list[str] | None", "'Union[None, list[str]]'"),
        ("class Orders:", "class Orders:\n    def _drop(self): ..."),
        ("Basket", "Cart"),
        ("source: str", "origin: str"),
    ],
)
def test_what_no_user_can_notice_changes_nothing(old, new, surface_of, first):
    assert surface_of(old, new) == listing.read(first)


def test_blocking_method_must_take_what_its_twin_takes():
    class Awaited:
        async def find(self, shop, day): ...

    class Blocking:
        def find(self, shop, day): ...

    class Changed:
        def find(self, shop): ...

    then, now = (blocking_surface(("sync",), each(), Awaited()) for each in (Blocking, Changed))
    assert [complaint for _, complaint in listing.breaks(then, now)] == [
        "sync > find: was [same arguments as when awaited], is [sync]"
    ]


def test_default_with_punctuation_survives_the_file():
    surface = {("setting", "motto"): {f"default {listing.literal('a; b: c > d')}", "takes string"}}
    assert listing.from_text(listing.to_text(surface)) == surface
