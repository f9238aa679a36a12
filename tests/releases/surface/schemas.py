"""Whatever a JSON Schema describes: routes, MCP tools, settings and `skill.toml`.

Fields are listed by their path, since no schema's name is ever sent.
"""

from functools import reduce
from operator import getitem

from tests.releases.surface.listing import ANYTHING, REQUIRED, literal, new_surface, typed


def schema_surface(entry, schema, *, is_input=True, document=None):
    """`document` is where references lead, if not into the schema itself."""
    surface = new_surface()

    def add(entry, schema, inside):
        surface[entry] |= set()
        if is_input and "default" in schema:
            surface[entry].add(f"default {literal(schema['default'])}")
        if reference := schema.get("$ref"):
            if reference not in inside:  # A schema may hold itself.
                target = reduce(getitem, reference.split("/")[1:], document or whole)
                add(entry, target, {*inside, reference})
        elif choices := schema.get("anyOf") or schema.get("oneOf"):
            for choice in choices:
                add(entry, choice, inside)
        else:
            surface[entry] |= typed(_kinds(schema), is_input=is_input)
            for name, part in _parts(schema).items():
                add((*entry, name), part, inside)
                if is_input and name in schema.get("required", ()):
                    surface[*entry, name].add(REQUIRED)

    whole = schema
    add(entry, schema, set())
    return surface


def http_surface(document):
    """From an OpenAPI document."""
    surface = new_surface()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = ("http", f"{path} {method.upper()}")
            surface[route] = {"route"}
            for name, schema, is_required in _inputs(operation):
                surface |= schema_surface((*route, name), schema, document=document)
                if is_required:
                    surface[*route, name].add(REQUIRED)
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    surface |= _response((*route, status), response, document)
                elif schema := _json_of(response):  # Every route refuses alike.
                    entry = ("http", f"any route {status}")
                    surface |= schema_surface(entry, schema, is_input=False, document=document)
    return surface


def _inputs(operation):
    for each in operation.get("parameters", ()):
        yield f"{each['in']} {each['name']}", each["schema"], each.get("required")
    if body := operation.get("requestBody"):
        yield "body", _json_of(body), body.get("required")


def _response(entry, response, document):
    surface = new_surface()
    if schema := _json_of(response):
        surface |= schema_surface(entry, schema, is_input=False, document=document)
    surface[entry] |= set(response.get("content", ()))
    return surface


def _json_of(message):
    return message.get("content", {}).get("application/json", {}).get("schema", {})


def _kinds(schema):
    if "const" in schema or "enum" in schema:
        return set(map(literal, schema.get("enum") or [schema["const"]]))
    kinds = schema.get("type", ANYTHING)
    return {kinds} if isinstance(kinds, str) else set(kinds)


def _parts(schema):
    """Its fields, the items of a list as `[]`, and the values of a table as `*`."""
    values = [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]
    others = {"[]": schema.get("items"), "*": values[0]}
    described = {name: part for name, part in others.items() if part and isinstance(part, dict)}
    return schema.get("properties", {}) | described
