"""`http://…`: a service that is already running. It is called from this machine, and no sandbox is started."""

import asyncio
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import orjson
from pydantic import JsonValue
from yarl import URL

from evenhand.agents.applications.rows import WHOLE, Columns, answer_in, question_of
from evenhand.agents.applications.setup_faults import SetupFaults
from evenhand.agents.prompts import Prompts
from evenhand.inputs.rows import plain_name
from evenhand.options.extra_body import holds_key
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import key_variables
from evenhand.providers.placeholders import checked_headers
from evenhand.providers.protocol_choice import GENERATING
from evenhand.providers.urls import checked_url, is_loopback, proxy_for, tls_context
from evenhand.records.agent import Agent, AgentInfo, SetupFault, Work
from evenhand.records.base import digest
from evenhand.records.errors import AgentCrashError, InputError, ServiceUnavailableError, about, suggest
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.problem import Problem
from evenhand.records.unit import Try
from evenhand.records.words import sentence, some

MAX_REPLY, MAX_BODY, MAX_DEPTH = 16 * 2**20, 2**20, 50
SECONDS, CONNECT_SECONDS = 600, 30
RETRY_WAITS, LONGEST_WAIT = (1, 2, 4, 8), 60
_BUSY = (408, 429, 502, 503, 504)
_NAME = re.compile(r"\{([^\W\d][\w -]{0,199})\}")
_SHAPE = "Evenhand POSTs the row as JSON. If the service takes another shape, give it with --agent-body."
_FIXES = {
    "3..": "Give the address that it leads to, since Evenhand follows no redirect.",
    "40[137]": "Send its credentials with --agent-header 'Authorization: Bearer {AGENT_TOKEN}', and set AGENT_TOKEN.",
    "40[45]|501": "Give the whole address of the route that takes a POST.",
    "408|429|50[234]": "Resume once it takes requests, perhaps with a lower --concurrency.",
    "4..": _SHAPE,
    "5..": f"See the service's own log. {_SHAPE}",
}
_ITS_OWN = ("module", "key", "variable", "network", "file", "task", "thread")
_NO_CAP = (
    "Calls that the service makes by itself do not pass Evenhand's relay, so no cap bounds them and their cost is not "
    "counted."
)
_OWN_RELAY = "To cap them, run `evenhand relay --max-usd 5`, and start the service with the variables that it prints."
_THIS_RELAY = (
    "To use --model and this run's caps, it must take its base URL, API key and model from each request's headers "
    "Evenhand-Base-URL, Evenhand-API-Key and Evenhand-Model."
)


def variables_named(agent: str | None, headers: Sequence[str]) -> set[str]:
    """Check a service's address and headers, and name the variables in them. No message repeats a secret."""
    url, checked = _checked(agent, headers)
    return {name for text in (*url.query.values(), *checked.values()) for name in _NAME.findall(text)}


def _checked(agent: str | None, headers: Sequence[str]) -> tuple[URL, dict[str, str]]:
    try:
        with about("agent"):
            query = checked_url(agent, "--agent").partition("?")[2] if agent else ""
        with about("agent_header"):
            # The body is always JSON, and people copy that line from curl.
            lines = [line for line in headers if not re.fullmatch(r"(?i)content-type: *application/json *", line)]
            checked = checked_headers({}, lines, "--agent-header")
    except InputError as error:
        error.args = (re.sub(r"write \{key\}.*registry,", "write", str(error)),)
        raise
    return URL(f"{(agent or '').partition('?')[0]}?{query}".removesuffix("?")), checked


def is_forbidden(address: str) -> bool:
    """Whether this is where a cloud hands out the machine's credentials. No application lives there."""
    found = ipaddress.ip_address(address)
    found = getattr(found, "ipv4_mapped", None) or found
    return found.is_link_local or str(found) in ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Checked as each connection is made, since a name may resolve to anything."""
    family, kind, protocol, _, (host, *_) = address
    if is_forbidden(str(host)):
        raise OSError(0, "that is a link-local or cloud metadata address, which Evenhand does not call")
    return socket.socket(family, kind, protocol)


class HttpService(Agent):
    application = "service"
    # A development server takes one request at a time, and drops connections when more than a few wait.
    concurrency = 4

    def __init__(self, address: str, recipe: Recipe, prompts: Prompts, problems: Sequence[Problem]) -> None:
        url, headers = _checked(address, recipe.agent_header)
        if recipe.model and not is_loopback(address):
            raise InputError(
                f"The relay listens only on this machine, so a service at {url.host} cannot use --model. Leave it out."
            )
        self._secrets = _secrets(variables_named(address, recipe.agent_header), recipe)
        self._url = url.with_query([(name, self._filled(value)) for name, value in url.query.items()])
        self._headers = {name: self._filled(value) for name, value in headers.items()}
        self._recipe, self._prompts, self._columns = recipe, prompts, Columns.of(problems)
        with about("agent_body"):
            self._body, self.columns = self._template(recipe.agent_body)
        self._faults = SetupFaults(recipe, dict.fromkeys(_ITS_OWN, "Mend that in the service."))
        self._session: aiohttp.ClientSession | None = None
        self.info = AgentInfo(
            name=address,
            version="1",
            prompts=prompts.hashes,
            build=digest([self._body, headers, recipe.agent_reply]),
            apis=GENERATING if recipe.model else (),
            side_models=recipe.side_model,
        )
        notes = [] if recipe.agent_body else self._columns.notes()
        self.notes = [f"{_NO_CAP} {_THIS_RELAY if recipe.model else _OWN_RELAY}", *notes]

    def _filled(self, text: str) -> str:
        return _NAME.sub(lambda found: self._secrets[found[1]], text)

    def _template(self, written: str | None) -> tuple[JsonValue, Sequence[str]]:
        """Parse --agent-body. Also returns the columns that a request holds."""
        if written is None:
            if self._prompts.system or self._prompts.hashes.keys() & {"template", "shots"}:
                raise InputError("To send a prompt to a service, put {system_prompt} or {instruction} in --agent-body.")
            return None, self._columns.given
        if holds_key(written):
            raise InputError("--agent-body seems to hold an API key, which would be recorded. Use --agent-header.")
        if len(written) > MAX_BODY:
            raise InputError(f"--agent-body may have at most {MAX_BODY:,} characters.")
        try:
            body = orjson.loads(written)
        except orjson.JSONDecodeError as error:
            example = '{"query": "{question}"}'
            raise InputError(f"--agent-body is not JSON: {error}. Write it as in {example}.") from None
        names: set[str] = set()
        _each_text(body, lambda text: names.update(map(plain_name, _NAME.findall(text))))
        columns = {plain_name(name): name for name in (*self._columns.given, *self._columns.withheld)}
        known = {"question", "instruction", "id", *columns, *["system_prompt"] * bool(self._prompts.system)}
        if unknown := sorted(names - known):
            raise InputError(
                f"--agent-body: unknown placeholder {{{unknown[0]}}}.{suggest(unknown[0], known)} It may use "
                f"{some([f'{{{name}}}' for name in sorted(known)], 30)}, and never the expected answer."
            )
        if not names - {"system_prompt"}:
            raise InputError("--agent-body has no placeholder, so every request would be the same. Add {question}.")
        for prompt, name in (("system", "system_prompt"), ("template", "instruction"), ("shots", "instruction")):
            if prompt in self._prompts.hashes and name not in names:
                raise InputError(f"--agent-body has no {{{name}}}, so that prompt would be lost.")
        return body, [name for plain, name in columns.items() if plain in names]

    def _request(self, work: Work) -> Any:
        problem = work.unit.problem
        if self._body is None:
            return self._columns.row(problem)
        values: dict[str, JsonValue] = {"id": problem.id, "question": question_of(problem)}
        values |= {plain_name(name): cell for name, cell in problem.inputs.items()}
        values |= {"instruction": work.step.instruction}
        values |= {"system_prompt": self._prompts.system} if self._prompts.system else {}

        def text_of(found: re.Match[str]) -> str:
            value = values.get(plain_name(found[1]))
            return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()

        def fill(text: str) -> JsonValue:
            # A placeholder by itself keeps its value's type, such as a list of messages.
            alone = _NAME.fullmatch(text)
            return values.get(plain_name(alone[1])) if alone else _NAME.sub(text_of, text)

        return _each_text(self._body, fill)

    async def act(self, work: Work) -> str:
        headers = {"Content-Type": "application/json", **self._headers}
        if relay := work.endpoint:
            headers["Evenhand-Base-URL"], headers["Evenhand-API-Key"] = f"{relay.url}/v1", relay.token
            headers["Evenhand-Model"] = relay.model
        body = orjson.dumps(self._request(work))
        # Under --timeout a wait would be on the agent's clock, so the unit is left for a resume.
        waits = iter(() if self._recipe.timeout else RETRY_WAITS)
        response, text = await self._post(headers, body)
        while response.status in _BUSY and (wait := next(waits, None)):
            asked = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(asked), LONGEST_WAIT) if re.fullmatch("[0-9]{1,9}", asked) else wait)
            response, text = await self._post(headers, body)
        if response.status >= 300:
            said = self._redacted(response.headers.get("Location", "")) or " ".join(text[:2000].split())[:300]
            error = ServiceUnavailableError if response.status in (*_BUSY, 401, 407) else AgentCrashError
            raise error(sentence(f"The service answered HTTP {response.status}{f': {said}' if said else ''}"))
        return self._answer(response.content_type, text, work)

    def _answer(self, kind: str, text: str, work: Work) -> str:
        path = self._recipe.agent_reply
        if kind == "text/event-stream" and not path:
            raise AgentCrashError("The service answered with a stream of events, and not with one reply.")
        try:
            body = orjson.loads(text)
            _each_text(body, str)
        except (orjson.JSONDecodeError, InputError):
            body = text
        if path or (isinstance(body, dict) and "answer" in body):
            # The reply is the answer alone, unless the whole is asked for.
            return answer_in(body, path or "answer", work)
        return body if isinstance(body, str) and kind.endswith("json") else text

    async def _post(self, headers: dict[str, str], body: bytes) -> tuple[aiohttp.ClientResponse, str]:
        # A connection for each request, so that one which breaks was not merely stale. No cookie passes between units.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, ssl=tls_context(), socket_factory=_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(None if self._recipe.timeout else SECONDS, sock_connect=CONNECT_SECONDS),
            proxy=proxy_for(str(self._url.origin())),
        )
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                raw = bytearray()
                async for chunk in response.content.iter_any():
                    raw += chunk
                    if len(raw) > MAX_REPLY:
                        raise AgentCrashError(f"The service's reply is over {MAX_REPLY >> 20} MiB.")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise ServiceUnavailableError(self._said("cannot be reached", error)) from None
        except TimeoutError:
            raise AgentCrashError(f"The service gave no reply in {SECONDS} s. --timeout changes that.") from None
        except aiohttp.ClientError as error:
            # If it is still there, it failed on this request. Otherwise it was stopped, perhaps for another's.
            kind = AgentCrashError if await self._is_listening() else ServiceUnavailableError
            raise kind(self._said("broke off its reply", error)) from None
        try:
            text = raw.decode(response.charset or "utf-8", errors="replace")
        except LookupError:
            text = raw.decode(errors="replace")
        return response, self._redacted(text.removeprefix("\ufeff"))

    async def _is_listening(self) -> bool:
        await asyncio.sleep(0.2)
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(self._url.host, self._url.port)
            writer.close()
            return True
        return False

    def _said(self, what: str, error: Exception) -> str:
        why = getattr(error, "os_error", None) or getattr(error, "message", None) or error
        return sentence(self._redacted(f"The service at {self._url.origin()} {what}: {str(why)[:300]}"))

    def _redacted(self, text: str) -> str:
        for name, secret in self._secrets.items():
            # A shorter value is an ordinary word, which an answer may hold.
            text = text.replace(secret, f"{{{name}}}") if len(secret) >= 12 else text
        return text

    def setup_fault(self, problem: Problem, tried: Try) -> SetupFault | None:
        if tried.outcome is Outcome.FAILED and tried.snapshot:
            if re.match(r"(?i)\s*<(?:!doctype )?html", tried.snapshot.answer):
                return SetupFault("The service answered with a web page.", _FIXES["40[45]|501"], tried.snapshot.answer)
            if not (tried.snapshot.answer.strip() or tried.measures):
                return SetupFault("The service's answer is empty.", _SHAPE)
        if tried.cause not in (Cause.AGENT_CRASH, Cause.SERVICE):
            return self._faults.find(problem, tried)
        if status := re.match(r"The service answered HTTP (\d+)", tried.detail):
            return SetupFault(tried.detail, next((f for its, f in _FIXES.items() if re.fullmatch(its, status[1])), ""))
        if tried.cause is Cause.SERVICE:
            return SetupFault(tried.detail, "Start it, or correct its address.")
        if "stream of events" in tried.detail:
            return SetupFault(tried.detail, f"Turn streaming off in --agent-body, or give --agent-reply {WHOLE}")
        return self._faults.named(tried) or SetupFault(tried.detail, _FIXES["5.."])

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


def _secrets(names: set[str], recipe: Recipe) -> dict[str, str]:
    def each() -> Iterator[tuple[str, str]]:
        owners = key_variables(recipe) | {"EVENHAND_TOKEN": "Evenhand's own server"}
        for name in sorted(names):
            if name in owners:
                raise InputError(f"{name} holds the API key of {owners[name]}, which is sent to no agent.")
            if not re.fullmatch("[ -~]+", value := os.environ.get(name, "").strip()):
                raise InputError(f"The service's request needs {name}. Set it, to one line of ASCII.")
            yield name, value

    with about("agent_header"):
        return dict(each()) if names else {}


def _each_text(value: Any, change: Callable[[str], Any], depth: int = 0) -> Any:
    """Return a JSON value with each of its texts changed."""
    if depth > MAX_DEPTH:
        raise InputError(f"--agent-body may nest at most {MAX_DEPTH} levels deep.")
    if isinstance(value, dict):
        return {name: _each_text(part, change, depth + 1) for name, part in value.items()}
    if isinstance(value, list):
        return [_each_text(part, change, depth + 1) for part in value]
    return change(value) if isinstance(value, str) else value
