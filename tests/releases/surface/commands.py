"""The commands of a typer app, with their arguments and flags."""

import enum
import typing

import typer

from tests.releases.surface.listing import ANYTHING, REQUIRED, literal, new_surface, typed


def cli_surface(app):
    surface = new_surface()
    _add(surface, ("cli",), typer.main.get_command(app))
    return surface


def _add(surface, entry, command):
    surface[entry] = {"command"}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        surface[*entry, f"#{position}"] = _traits(argument)
        if argument.nargs == -1:
            surface[*entry, f"#{position}"].add("repeats")
    for option in command.params:
        if option not in arguments and not option.hidden:
            for flag in (*option.opts, *option.secondary_opts):
                surface[*entry, flag] = _traits(option)
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            _add(surface, (*entry, name), inner)


def _traits(parameter):
    if getattr(parameter, "is_flag", False):
        return {"switch"}
    traits = typed(_kinds(parameter.type_descriptor.annotation), is_input=True)
    if parameter.required:
        traits.add(REQUIRED)
    elif parameter.default is not None:
        traits.add(f"default {literal(parameter.default)}")
    if parameter.multiple:
        traits.add("repeats")
    return traits


def _kinds(annotation):
    """On a command line, a path is text like any other."""
    if isinstance(annotation, enum.EnumType):
        return {literal(member.value) for member in annotation}
    if typing.get_origin(annotation) is typing.Literal:
        return set(map(literal, typing.get_args(annotation)))
    if inner := typing.get_args(annotation):
        return _kinds(inner[0])
    return {{int: "int", float: "float"}.get(annotation, ANYTHING)}
