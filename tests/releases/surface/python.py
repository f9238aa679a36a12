"""The names that a module exports, and every class of ours that they lead to.

A class is listed under its bare name, so it may move to another module.
"""

import ast
import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable
from datetime import timedelta
from functools import cache, cached_property
from itertools import product
from textwrap import dedent

from pydantic import BaseModel
from typing_extensions import is_typeddict

from tests.releases.surface.listing import ANYTHING, REQUIRED, literal, new_surface, typed

Parameter = inspect.Parameter


def python_surface(modules, instances=()):
    """`instances` tell the types of attributes that only `__init__` sets."""
    walk = _Walk(modules[0].__name__.partition(".")[0], instances)
    for module in modules:
        walk.surface["python", module.__name__] = {"module"}
        for name in module.__all__:
            entry, value = ("python", module.__name__, name), getattr(module, name)
            if inspect.isclass(value):
                walk.surface[entry] |= {f"class {walk.reach(value, is_input=False)}"}
            elif callable(value):
                walk.function(entry, value)
            else:
                walk.surface[entry] |= {f"gives {type(value).__name__}"}
    return walk.surface


def blocking_surface(entry, blocking, awaited):
    """What `connect_sync()` gives, held against its twin."""
    surface = new_surface()
    for name in _public(dir(blocking)):
        member, twin = getattr(blocking, name), getattr(awaited, name)
        surface[*entry, name] = set()
        if not callable(member):
            surface |= blocking_surface((*entry, name), member, twin)
            continue
        surface[*entry, name].add(_manner(member))
        if inspect.signature(member).parameters == inspect.signature(twin).parameters:
            surface[*entry, name].add("same arguments as when awaited")
    return surface


class _Walk:
    def __init__(self, package, instances):
        self.surface = new_surface()
        self._package = package
        self._instances = {type(instance): instance for instance in instances}
        self._classes, self._seen = {}, set()

    def function(self, entry, function, *, is_method=False):
        self.surface[entry].add(_manner(function))
        hints = _hints(function)
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
        for position, parameter in enumerate(parameters):
            name, traits = _passing(parameter, position)
            self.surface[*entry, name] |= traits
            self._value((*entry, name), hints.get(parameter.name, typing.Any), is_input=True)
        for form in typing.get_overloads(function) or [function]:
            self._value(entry, _hints(form).get("return", typing.Any), is_input=False)

    def reach(self, cls, *, is_input):
        """List a class, and give its name. What is only ever returned demands nothing of users."""
        is_first = self._classes.setdefault(cls.__name__, cls) is cls
        name = cls.__name__ if is_first else f"{cls.__module__}.{cls.__name__}"
        if (cls, is_input) not in self._seen:
            self._seen.add((cls, is_input))
            entry = ("python", f"class {name}")
            self.surface[entry] |= {f"is a {base.__name__}" for base in self._bases(cls)}
            self._fields(entry, cls, is_input)
            self._members(entry, cls)
        return name

    def _bases(self, cls):
        """Of our own, only errors: nobody can name the others, which only share code."""
        return [
            base
            for base in cls.__mro__[1:]
            if base not in (object, typing.Generic)
            and (issubclass(base, Exception) or not self._is_ours(base))
        ]

    def _fields(self, entry, cls, is_input):
        for position, (name, hint, default) in enumerate(_fields_of(cls)):
            if name.startswith("_"):
                continue
            self._value((*entry, name), hint, is_input=False)
            if issubclass(cls, tuple) or (is_input and dataclasses.is_dataclass(cls)):
                self.surface[*entry, name].add(f"position {position}")
            if is_input:
                self._value((*entry, name), hint, is_input=True)
                self.surface[*entry, name].add(_need(default))

    def _members(self, entry, cls):
        own = [base for base in reversed(cls.__mro__) if self._is_ours(base)]
        members = {name: member for base in own for name, member in vars(base).items()}
        prefixes = tuple(f"{base.__qualname__}." for base in own)
        for name in _public(members):
            member = members[name]
            function = getattr(member, "__func__", member)
            if isinstance(member, property | cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                hint = _hints(getter).get("return", typing.Any)
                self._value((*entry, name), hint, is_input=False)
            # A blocking method bears the name of its twin, and `blocking_surface` lists it.
            elif inspect.isfunction(function) and function.__qualname__.startswith(prefixes):
                is_method = not isinstance(member, staticmethod)
                self.function((*entry, name), function, is_method=is_method)
        initializer = members.get("__init__")
        if initializer and not dataclasses.is_dataclass(cls):
            instance = self._instances.get(cls)
            for name in _public(_assigned_by(initializer)):
                hint = type(getattr(instance, name)) if instance else typing.Any
                self._value((*entry, name), hint, is_input=False)
            if issubclass(cls, Exception):  # Users raise errors, and construct no client.
                self.function((*entry, "__init__"), initializer, is_method=True)

    def _value(self, entry, hint, *, is_input):
        self.surface[entry] |= typed(self._kinds(hint, is_input), is_input=is_input)

    def _kinds(self, hint, is_input):
        """Each alternative of a type, spelt from its parts and never from its `repr`."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint is None or hint is types.NoneType:
            return {"null"}
        if hint is Ellipsis:
            return {"..."}
        if origin is typing.Literal:
            return set(map(literal, arguments))
        if origin in (typing.Union, types.UnionType):
            return {kind for each in arguments for kind in self._kinds(each, is_input)}
        if origin in (typing.Annotated, typing.Unpack):
            return self._kinds(arguments[0], is_input)
        if origin is Callable:
            return {"Callable"}
        if origin and arguments:
            choices = product(*(self._kinds(each, is_input) for each in arguments))
            (outer,) = self._kinds(origin, is_input)
            return {f"{outer}[{', '.join(choice)}]" for choice in choices}
        cls = origin or hint
        if cls in (typing.Any, object) or not inspect.isclass(cls):
            return {ANYTHING}
        name = self.reach(cls, is_input=is_input) if self._is_ours(cls) else cls.__name__
        return {f"dict {name}" if is_typeddict(cls) else name}

    def _is_ours(self, thing):
        return thing.__module__.partition(".")[0] == self._package


def _public(names):
    return sorted(name for name in names if not name.startswith("_"))


def _manner(function):
    return "async" if inspect.iscoroutinefunction(function) else "sync"


def _passing(parameter, position):
    """An argument's entry is what a caller writes, so one that has no keyword has no name."""
    need = _need(parameter.default)
    return {
        Parameter.POSITIONAL_ONLY: (f"#{position}", {need}),
        Parameter.POSITIONAL_OR_KEYWORD: (parameter.name, {need, f"position {position}"}),
        Parameter.KEYWORD_ONLY: (parameter.name, {need}),
        Parameter.VAR_POSITIONAL: ("*", {f"position {position}"}),
        Parameter.VAR_KEYWORD: ("**", set()),
    }[parameter.kind]


def _need(default):
    if default is Parameter.empty:
        return REQUIRED
    # A record may gain fields, and a marker for "not given" has no value to keep.
    is_plain = isinstance(default, str | int | float | tuple | list | dict | timedelta | None)
    return f"default {literal(default)}" if is_plain else "optional"


def _fields_of(cls):
    """The name, type and default of each."""
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            default = field.get_default(call_default_factory=True)
            yield name, field.annotation, Parameter.empty if field.is_required() else default
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        hints = _hints(cls)
        for name, parameter in inspect.signature(cls).parameters.items():
            yield name, hints[name], parameter.default
    elif is_typeddict(cls):
        for name, hint in _hints(cls).items():
            yield name, hint, Parameter.empty if name in cls.__required_keys__ else None


def _assigned_by(initializer):
    return {
        node.attr
        for node in ast.walk(ast.parse(dedent(inspect.getsource(initializer))))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }


def _hints(thing):
    return typing.get_type_hints(thing, localns=_names_for_checkers(thing.__module__))


@cache
def _names_for_checkers(module_name):
    """A module's names, with those that it imports only `if TYPE_CHECKING`."""
    module = sys.modules[module_name]
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module.__file__, "exec"), names)
    return names
