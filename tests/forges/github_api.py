"""GitHub's own OpenAPI description, which the mock's requests and replies are held to."""

import functools
import json
import re
from pathlib import Path

import jsonschema

_FILE = Path(__file__).parents[2] / ".clis/github/node_modules/@octokit/openapi/generated/api.github.com.json"
_BLANKS = {"integer": 1, "number": 1, "boolean": False, "array": [], "string": "2020-01-01T00:00:00Z"}


@functools.cache
def _description():
    return json.loads(_FILE.read_text())


def _resolved(node):
    while "$ref" in node:
        node = functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], _description())
    return node


def _plain(schema, value):
    """OpenAPI 3.0 as JSON Schema, as deep as the value goes. An object may have no key that is not described."""
    schema = dict(_resolved(schema))
    if value is None and schema.get("nullable"):
        return {}
    for key in schema.keys() & {"oneOf", "anyOf", "allOf"}:
        schema[key] = [_plain(one, value) for one in schema[key]]
    if isinstance(value, dict) and "properties" in schema:
        known = schema["properties"]
        schema["properties"] = {key: _plain(known[key], entry) for key, entry in value.items() if key in known}
        schema["additionalProperties"] = False
    if isinstance(value, list) and "items" in schema:
        schema["items"] = [_plain(schema["items"], entry) for entry in value]
    return schema


def _validate(schema, value):
    jsonschema.Draft4Validator(_plain(schema, value)).validate(value)


def _completed(schema, value):
    """With the required keys that the mock has no use for."""
    schema = _resolved(schema)
    if options := schema.get("oneOf") or schema.get("anyOf"):
        return _completed(next((one for one in map(_resolved, options) if "properties" in one), options[0]), value)
    if value is ...:
        if schema.get("nullable"):
            return None
        value = schema["enum"][0] if "enum" in schema else _BLANKS.get(schema.get("type"), {})
    if isinstance(value, list):
        return [_completed(schema["items"], entry) for entry in value]
    if isinstance(value, dict):
        whole, known = dict.fromkeys(schema.get("required", ()), ...) | value, schema.get("properties", {})
        return {key: _completed(known.get(key, {}), entry) for key, entry in whole.items()}
    return value


@functools.cache
def _paths():
    patterns = {
        path: re.sub(r"\{[\w-]+\}", "[^/]+", path.replace("{branch}", ".+")) for path in _description()["paths"]
    }
    return sorted(patterns.items(), key=lambda pair: (".+" in pair[1], pair[0].count("{")))


def checked(method, path, query, body, status, reply):
    """Gives the reply in full. Raises if it, or the request, is not as GitHub describes."""
    template = next(template for template, pattern in _paths() if re.fullmatch(pattern, path))
    operation = _description()["paths"][template][method.lower()]
    parameters = {one["name"]: one for one in map(_resolved, operation["parameters"]) if one["in"] == "query"}
    for name, text in query.items():
        schema = parameters[name]["schema"]
        _validate(schema, int(text) if schema["type"] == "integer" else text)
    if body is not None:
        _validate(operation["requestBody"]["content"]["application/json"]["schema"], body)
    response = _resolved(operation["responses"][str(status)])
    if reply is None:
        return None
    schema = response["content"]["application/json"]["schema"]
    _validate(schema, reply := _completed(schema, reply))
    return reply
