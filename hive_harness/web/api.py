"""The HTTP API: a route and a description for each operation, from its declaration."""

import ast
import functools
import inspect
import json
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import anyio.to_thread
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError, hint
from hive_harness.base.files import MEGABYTE, StrPath
from hive_harness.base.version import __version__
from hive_harness.operations import Client, Effect, Operation, Who

ROOT = "/api/v1"
LARGEST_BODY = 2 * MEGABYTE
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}, "fix": {"type": "string"}}}


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")


def served() -> dict[str, Operation[..., Any]]:
    return {name: one for name, one in ops.table().items() if one.http and one.who is not Who.AGENT}


def _method_of(operation: Operation[..., Any]) -> str:
    return "GET" if operation.effect is Effect.READS else "POST"


def _types_of(operation: Operation[..., Any]) -> dict[str, Any]:
    """Of the parameters that JSON can give."""
    plain = {StrPath: str, StrPath | None: str | None}
    given = (name for name, one in operation.signature.parameters.items() if "Callable[" not in str(one.annotation))
    return {name: plain.get(kind := operation.type_of(name), kind) for name in given}


def _from_query(request: Request, types: Mapping[str, Any]) -> dict[str, Any]:
    """A list is a repeated parameter, and a map is JSON."""
    found: dict[str, Any] = dict(request.query_params)
    for name in found.keys() & types.keys():
        if (origin := typing.get_origin(types[name])) is Sequence:
            found[name] = request.query_params.getlist(name)
        elif origin is Mapping:
            found[name] = _parsed(found[name], f"`{name}`")
    return found


def _parsed(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError) as error:
        raise HiveError(f"{what} is not JSON: {error}", fix="send a JSON object") from None
    raise HiveError(f"{what} is not a JSON object", fix="send the arguments by name")


async def _from_body(request: Request) -> dict[str, Any]:
    too_large = HTTPException(413, f"the body is over the limit of {LARGEST_BODY // MEGABYTE} MB")
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        if len(body := body + chunk) > LARGEST_BODY:
            raise too_large
    return _parsed(bytes(body) or b"{}", "the body")


def _arguments(operation: Operation[..., Any], given: Mapping[str, Any], *, strict: bool) -> dict[str, Any]:
    types, arguments = _types_of(operation), {}
    takes = f"it takes {', '.join(types) or 'nothing'}"
    for name, value in given.items():
        if name not in types:
            raise HiveError(f"{operation.name} has no argument {name!r:.40}", fix=hint(name, types) or takes)
        try:
            arguments[name] = msgspec.convert(value, types[name], strict=strict)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise HiveError(f"`{name}` is not valid: {error}", fix=f"see {ROOT}/openapi.json") from None
    if missing := [name for name in _required(operation) if name not in arguments]:
        raise HiveError(f"{operation.name} needs `{missing[0]}`", fix=takes)
    return arguments


def _required(operation: Operation[..., Any]) -> list[str]:
    return [name for name, one in operation.signature.parameters.items() if one.default is one.empty]


def routes(client: Client) -> list[Route]:
    async def call(operation: Operation[..., Any], request: Request) -> Response:
        is_post = request.method == "POST"
        given = await _from_body(request) if is_post else _from_query(request, _types_of(operation))
        arguments, warnings = _arguments(operation, given, strict=is_post), list[str]()
        work = functools.partial(operation, client.telling(warnings.append, passive=not is_post), **arguments)
        result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        headers = {"Hive-Warnings": json.dumps([text[:500] for text in warnings[:10]])} if warnings else None
        return json_response(result, headers=headers)

    calls = [
        Route(f"{ROOT}/{name}", functools.partial(call, one), methods=[_method_of(one)])
        for name, one in served().items()
    ]
    return [Route(f"{ROOT}/openapi.json", lambda _: json_response(description())), *calls]


def _complete(module: ModuleType) -> None:
    """Give a module the names that it imports only for the type checker, to keep commands quick."""
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module.__name__, "exec"), vars(module))


def _complete_all() -> None:
    """The operations' modules, and then those of the records that they give."""
    for name in {one.function.__module__ for one in served().values()}:
        _complete(sys.modules[name])
    ours = [module for name, module in list(sys.modules.items()) if name.startswith("hive_harness.")]
    for name in {one.__module__ for module in ours for one in vars(module).values() if typing.is_typeddict(one)}:
        if name.startswith("hive_harness."):
            _complete(sys.modules[name])


def _result_of(operation: Operation[..., Any]) -> Any:
    result = operation.signature.return_annotation
    return eval(result, operation.function.__globals__) if isinstance(result, str) else result


def _json(schema: object) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _described(operation: Operation[..., Any], schema_of: Callable[[Any], Any]) -> dict[str, Any]:
    summary, _, rest = (inspect.getdoc(operation.function) or "").partition("\n\n")
    schemas, required = {name: schema_of(kind) for name, kind in _types_of(operation).items()}, _required(operation)
    responses = {
        "200": {"description": "The result.", **_json(schema_of(_result_of(operation)))},
        "default": {"description": "What is wrong, and how to fix it.", **_json(_ERROR)},
    }
    found = {"operationId": operation.name, "summary": summary, "description": rest, "responses": responses}
    if _method_of(operation) == "POST":
        body = {"type": "object", "properties": schemas, "required": required, "additionalProperties": False}
        return found | {"requestBody": _json(body)}
    parameters = [
        {"name": name, "in": "query", "required": name in required}
        | (_json(schema) if schema.get("type") == "object" else {"schema": schema})
        for name, schema in schemas.items()
    ]
    return found | {"parameters": parameters}


@functools.cache
def description() -> dict[str, Any]:
    """OpenAPI 3.1."""
    _complete_all()
    kinds = list(
        dict.fromkeys(kind for one in served().values() for kind in (_result_of(one), *_types_of(one).values()))
    )
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True)).__getitem__
    paths = {f"{ROOT}/{name}": {_method_of(one).lower(): _described(one, schema_of)} for name, one in served().items()}
    stream = {"description": "Server-sent events.", "content": {"text/event-stream": {"schema": {"type": "string"}}}}
    summary = "Each new event of the log, or each after the number `after`; and `changed` whenever anything has."
    after = {"name": "after", "in": "query", "schema": {"type": "integer"}}
    events = {"operationId": "events", "summary": summary, "parameters": [after], "responses": {"200": stream}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "hive-harness", "version": __version__},
        "security": [{"token": []}],
        "paths": paths | {f"{ROOT}/events": {"get": events}},
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
