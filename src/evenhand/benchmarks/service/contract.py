"""An OpenAPI document, and whether an exchange fits it."""

import re
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import orjson
import yaml

from evenhand.benchmarks.service.client import Reply, Request
from evenhand.inputs.text import read_text
from evenhand.records.errors import InputError

MAX_BYTES, MAX_NODES, MAX_DEPTH = 8 * 2**20, 500_000, 100
_HOST, _SHOWN = "http://service", 400
_VALIDATING = threading.Lock()
"""Gradings share a loaded document, and its cache of resolved parts is not made for threads."""


class _JsonLikeLoader(yaml.SafeLoader):
    """OpenAPI's YAML is JSON's: `no` and `2026-01-01` are text."""


_JsonLikeLoader.yaml_implicit_resolvers = {
    first: [
        (tag, re.compile("(?:true|True|TRUE|false|False|FALSE)$") if tag.endswith(":bool") else pattern)
        for tag, pattern in resolvers
        if not tag.endswith((":timestamp", ":value"))
    ]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


class OpenApiDocument:
    """The contract of a service, loaded and validated."""

    def __init__(self, path: Path) -> None:
        self.text = read_text(path, MAX_BYTES)
        is_json = self.text.lstrip().startswith("{")
        self.name = "openapi.json" if is_json else "openapi.yaml"
        try:
            self._api, paths = _loaded(self.text, is_json)
        except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is no usable OpenAPI document: {_short(error)}") from error
        # A path without parameters wins over one with.
        self._routes = [
            (path, re.compile("[^/]+".join(map(re.escape, re.split(r"\{[^}]*\}", path)))))
            for path in sorted(paths, key=lambda path: path.count("{"))
        ]

    def route(self, request: Request) -> tuple[str, str]:
        path = request.target.partition("?")[0]
        return request.method, next((name for name, pattern in self._routes if pattern.fullmatch(path)), path)

    def faults(self, exchanges: Iterable[Reply]) -> Iterator[tuple[Reply, str]]:
        """Yield each exchange that breaks the contract, and why. A forbidden request is fine if it is refused."""
        # Scenarios read the same state again and again.
        replies: dict[object, str | None] = {}
        requests: dict[object, str | None] = {}
        for reply in exchanges:
            request, refused = reply.request, 400 <= reply.status < 500
            answered = (request.method, request.target.partition("?")[0], reply.status, reply.body)
            asked = (request.method, request.target, request.body, *request.headers.items())
            with _VALIDATING:
                if (key := (*answered, *reply.headers.items())) not in replies:
                    replies[key] = self._reply_fault(reply, refused=refused)
                if not (replies[key] or refused or asked in requests):
                    requests[asked] = self._request_fault(request)
            if fault := replies[key] or (not refused and requests[asked]):
                yield reply, fault

    def _reply_fault(self, reply: Reply, *, refused: bool) -> str | None:
        from openapi_core.exceptions import OpenAPIError
        from openapi_core.templating.paths.exceptions import PathError

        try:
            self._api.validate_response(_Request(reply.request), _Response(reply))
        except PathError:
            return None if refused else "the contract has no such operation, and it was not refused"
        except (OpenAPIError, ValueError, ArithmeticError, LookupError, RecursionError) as error:
            return f"the reply does not fit: {_reason(error)}"
        return None

    def _request_fault(self, request: Request) -> str | None:
        from openapi_core.exceptions import OpenAPIError

        try:
            self._api.validate_request(_Request(request))
        except (OpenAPIError, ValueError) as error:
            return f"the request does not fit, and was not refused: {_reason(error)}"
        return None


@lru_cache(maxsize=4)
def _loaded(text: str, is_json: bool) -> tuple[Any, list[str]]:
    # Late, since it takes about a second.
    from jsonschema.exceptions import ValidationError
    from jsonschema_path import SchemaPath
    from openapi_core import OpenAPI
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    spec = orjson.loads(text) if is_json else yaml.load(text, _JsonLikeLoader)
    if not isinstance(spec, dict) or not re.match(r"3\.[01]\.", str(spec.get("openapi"))):
        raise ValueError("it must have `openapi: 3.0.x` or `3.1.x` at the top.")
    for count, node in enumerate(_nodes(spec)):
        if count > MAX_NODES:
            raise ValueError(f"it has over {MAX_NODES:,} values.")
        for key in ("$ref", "$dynamicRef", "$id") if isinstance(node, dict) else ():
            if isinstance(target := node.get(key), str) and not target.startswith("#"):
                raise ValueError(f"its {key} '{target}' leads out of the file. Bundle it into one.")
    # Through JSON, since YAML reads a status as a number. The service is at the root, wherever it is deployed.
    spec = orjson.loads(orjson.dumps(spec, option=orjson.OPT_NON_STR_KEYS)) | {"servers": [{"url": "/"}]}
    resolver = Registry[Any]().resolver_with_root(Resource.opaque(spec))
    try:
        for node in _nodes(spec):
            if isinstance(node, dict) and str(node.get("$ref")).startswith("#/"):
                resolver.lookup(node["$ref"])
        return OpenAPI(SchemaPath.from_dict(spec, resolved_cache_maxsize=4096)), list(spec.get("paths", ()))
    except ValidationError as error:
        raise ValueError(f"at /{'/'.join(map(str, error.absolute_path))}, {error.message}") from error
    except Unresolvable as error:
        raise ValueError(f"a $ref leads nowhere: {error.ref}") from error


def _nodes(node: object, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over {MAX_DEPTH} deep.")
    yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _nodes(child, depth + 1)


def _reason(error: BaseException) -> str:
    for found in getattr(error.__cause__, "schema_errors", ()):
        return _short(f"at {found.json_path}, {found.message}")
    try:
        return _short(error.__cause__ or error)
    except UnicodeDecodeError:
        return "the body is not UTF-8"


def _short(error: object) -> str:
    return " ".join(str(error)[:_SHOWN].split())


class _Request:
    host_url = _HOST

    def __init__(self, request: Request) -> None:
        path, _, self._query = request.target.partition("?")
        self.path, self.method = (
            "/".join(unquote(part).replace("/", "%2F") for part in path.split("/")),
            request.method.lower(),
        )
        self.body, self._headers = request.body or None, request.headers
        self.content_type = request.headers.get("content-type", "")

    @cached_property
    def parameters(self) -> Any:
        from openapi_core.datatypes import RequestParameters
        from werkzeug.datastructures import Headers, ImmutableMultiDict
        from werkzeug.http import parse_cookie

        query = ImmutableMultiDict(parse_qsl(self._query, keep_blank_values=True))
        return RequestParameters(query, Headers(self._headers), parse_cookie(self._headers.get("cookie", "")))


class _Response:
    def __init__(self, reply: Reply) -> None:
        from werkzeug.datastructures import Headers

        self.status_code, self.data, self.headers = reply.status, reply.body, Headers(reply.headers)
        self.content_type = reply.headers.get("content-type", "")
