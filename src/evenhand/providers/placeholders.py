"""A row's headers and query. They are stored and shown, so a secret in them is a placeholder for its value."""

import os
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote

from evenhand.records.errors import InputError
from evenhand.records.provider import Provider, Route

KEY = "key"
MOST_HEADERS, LONGEST_VALUE = 50, 8000
_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_AS_IN_A_SHELL = re.compile(r"\$\{([A-Za-z_]\w*)\}|\$([A-Z_][A-Z0-9_]*)\b", re.ASCII)
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]{1,200}", re.ASCII)
_OF_THE_CONNECTION = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
_SECRET_NAME = re.compile(r"(?i)auth|secret|passw|cookie|credential|(key|token|jwt|signature)$|^(sig|code|pwd?|pass)$")
_SECRET_VALUE = re.compile(r"(?i)^(bearer|basic) +\S|\bsk-|[a-z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_IDS = ("openai-organization", "openai-project")


def checked_headers(before: dict[str, str], lines: Iterable[str], option: str) -> dict[str, str]:
    """Lay each `Name: value` over `before`. An empty value drops the header. No message repeats a value."""
    headers, seen = dict(before), set()
    for line in filter(str.strip, lines):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or not _HEADER.fullmatch(name):
            raise InputError(f"{option} takes a name, a colon and a value, such as 'X-Team: search'.")
        if name.lower() in _OF_THE_CONNECTION:
            raise InputError(f"{option} cannot set {name}, which Evenhand sets for each request.")
        if name.lower() in seen:
            raise InputError(f"The header {name} is given twice. Join its values with a comma.")
        seen.add(name.lower())
        _require_sendable(value, f"The header {name}")
        headers = {other: its for other, its in headers.items() if other.lower() != name.lower()}
        if value:
            headers[name] = _with_braces(value)
            _require_no_secret(name, headers[name], f"The header {name}")
    if len(headers) > MOST_HEADERS:
        raise InputError(f"A provider may have at most {MOST_HEADERS} headers.")
    return headers


def checked_query(given: str, option: str) -> str:
    query = _with_braces(given)
    if " " in query or not query.isprintable():
        raise InputError(f"{option} has a space or a control character in its query.")
    for pair in query.split("&"):
        name, _, value = unquote(pair).rpartition("=")
        _require_no_secret(name.partition("=")[0], unquote(pair).partition("=")[2] or value, f"{option}'s query")
    return query


def query_of(url: str) -> list[tuple[str, str]]:
    return parse_qsl(url.partition("?")[2], keep_blank_values=True) if "?" in url else []


def names_in(provider: Provider) -> set[str]:
    """Return the names of the placeholders in the row's headers and queries."""
    in_queries = (value for url in provider.urls.values() if "?" in url for _, value in query_of(url))
    return {name for text in (*provider.headers.values(), *in_queries) for name in _PLACEHOLDER.findall(text)}


def variable_values(provider: Provider) -> dict[str, str]:
    """Read the environment variables that the row's placeholders name. Raise InputError if one is not set."""
    values = {name: os.environ.get(name, "").strip() for name in sorted(names_in(provider) - {KEY})}
    for name, value in values.items():
        if not value:
            raise InputError(
                f"A header or the query of the provider '{provider.name}' needs {name}, which is not set or is empty."
            )
        _require_sendable(value, name)
    return values


def filled(text: str, route: Route) -> str:
    """Replace the placeholders in a text with the route's secrets."""
    return _PLACEHOLDER.sub(lambda found: (route.key if found[1] == KEY else route.variables.get(found[1])) or "", text)


def _with_braces(text: str) -> str:
    return _AS_IN_A_SHELL.sub(lambda found: f"{{{found[1] or found[2]}}}", text)


def _require_sendable(value: str, what: str) -> None:
    if len(value) > LONGEST_VALUE or not re.fullmatch("[ -~]*", value):
        raise InputError(f"{what} may have at most {LONGEST_VALUE} characters, all printable ASCII and on one line.")


def _require_no_secret(name: str, value: str, what: str) -> None:
    rest = _PLACEHOLDER.sub("", value)
    # A key that was typed between the braces would pass for a variable's name.
    in_braces = any(re.search("[A-Za-z0-9]{20}", one) and one not in os.environ for one in _PLACEHOLDER.findall(value))
    by_name = value and rest == value and _SECRET_NAME.search(name)
    if in_braces or by_name or (_SECRET_VALUE.search(rest) and name.lower() not in _IDS):
        raise InputError(
            f"{what} seems to hold an API key, which would be recorded. In its place write {{key}} for the provider's "
            "API key, or, in a row of the registry, {NAME} for the value of the environment variable NAME."
        )
