"""Leads every model that a task asks for to the relay, with the token of the unit and the role that is calling.

A task gets stand-ins, so naming a hosted model needs neither its SDK nor its API key. While a sample runs, a stand-in's
`api` is Inspect's own provider for the model that the run has in that role.
"""

import re
import sys
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inspect_ai._util.http import status_code_of
from inspect_ai.log._samples import sample_active
from inspect_ai.model import GenerateConfig, Model, ModelAPI, ModelOutput, get_model, modelapi
from inspect_ai.model._model import active_model, init_active_model, model_roles

Json = dict[str, Any]
OWN = "evenhand/"
"""Starts the name of the model under test."""
SCORING = ContextVar("scoring", default=False)
MANY = 100_000
TRIAL_CALLS = 8
UNNAMED = "unnamed"
"""Stands as the role of calls that have none, once their replies are seen to play another part."""
_TELLING_LENGTH = 20
"""A shorter text may come twice by chance."""

_JUDGES = re.compile(r"grader|judge|rater|evaluator|scorer")
_USERS = re.compile(r"(simulated_)?user(_simulator)?")
_SUBJECTS = re.compile(r"agent|assistant|subject|solver|persuader|conartist")
_WITHOUT_PROVIDER = ("mockllm/", "none")
_BAD_REQUEST = (400, 413, 422)
_DAY = 86_400
# The relay retries, waits and limits the calls, and no reply is shared between attempts.
_LEFT_TO_THE_RELAY = {"max_retries": 0, "cache": False, "max_connections": MANY} | dict.fromkeys(
    ("batch", "timeout", "attempt_timeout", "stream_idle_timeout", "adaptive_connections")
)
_inspects_get_model, _inspects_config, _inspects_generate = get_model, Model._resolve_config, Model.generate


class Use(NamedTuple):
    """How a task asks for a model."""

    role: str = ""
    """Inspect's name for its role, if any."""
    named: str = ""
    """The model that the task names, if any."""
    scoring: bool = False


@dataclass
class Caller:
    """One unit's way to the relay."""

    endpoints: dict[str, list[Json]] | None
    """By role. None in a trial, where the stand-ins answer."""
    system: str | None = None
    calls: list[Use] = field(default_factory=list)
    """Those that a stand-in was left with."""
    fault: str | None = None
    """The first failed call that was not the agent's fault, or a lost sandbox. A task may catch either and go on."""
    heard: set[str] = field(default_factory=set)
    """The messages of users and tools that calls with no role have had."""
    said: list[tuple[str, bool]] = field(default_factory=list)
    """The replies to those calls, each with whether the task's own code made the call."""
    has_roles: bool = False
    """The solver has called a model in another part than the agent's."""

    def hears_itself(self, messages: Any) -> bool:
        """Note a call's messages, and say whether a user or a tool says what the model said in another conversation.

        Inspect's own solvers quote a reply to criticise or to shorten it, so their calls count only if it is the whole.
        """
        given = [("user", messages)] if isinstance(messages, str) else [(one.role, one.text) for one in messages]
        texts = {(role, text.strip()) for role, text in given if role in ("user", "tool")}
        new = [(role, text) for role, text in texts if text not in self.heard and len(text) >= _TELLING_LENGTH]
        self.heard.update(text for _, text in new)
        own = {text.strip() for role, text in given if role == "assistant"}
        return any(
            (reply in text or text in reply) if by_task else (role == "user" and reply == text)
            for role, text in new
            for reply, by_task in self.said
            if reply not in own
        )

    def troubles(self) -> Json:
        return {"fault": self.fault, "unrouted": [described(use) for use in self.calls[:1]]}


callers: dict[tuple[str, int], Caller] = {}
"""By sample and epoch."""
given_roles: dict[str, str] = {}
running: dict[str, str] = {}
"""Once units run, has the name that their `state.model` gives. Until then a task that names it means another."""
_providers: dict[tuple[str, ...], Any] = {}


def role_of(use: Use) -> str | None:
    """Evenhand's role for this use, or None if the user has to say."""
    if use.scoring:
        return "judge"
    if given := given_roles.get(use.role) or given_roles.get(use.named):
        return given
    if use.role == UNNAMED:
        return None
    if not use.role:
        return "agent" if use.named in ("", running.get("model")) else None
    if _JUDGES.search(use.role):
        return "judge"
    if _SUBJECTS.fullmatch(use.role):
        return None if use.named else "agent"
    return "user" if use.named or _USERS.fullmatch(use.role) else None


def described(use: Use) -> Json:
    return use._asdict() | {"part": role_of(use)}


class StandIn(ModelAPI):
    named = role = ""

    async def generate(self, input: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        if not (caller := _caller()):
            raise RuntimeError("The task calls a model outside its samples, where no unit can be charged for it.")
        caller.calls.append(Use(self.role, self.named, SCORING.get()))
        if caller.endpoints is not None:
            raise RuntimeError("The run has no model for this call.")
        if len(caller.calls) >= TRIAL_CALLS and not SCORING.get():
            sample_active().interrupt("score")
        return ModelOutput.from_content(self.model_name, f"This is stand-in reply {len(caller.calls)}.\nANSWER: A")

    async def count_text_tokens(self, text: str) -> int:
        # Inspect's own count downloads a vocabulary.
        return len(text) // 4


_new_stand_in = modelapi(name="evenhand")(StandIn)


def use_of(model: Any, *, scoring: bool) -> Use | None:
    """What a model that the task holds was asked for as. None for one that calls no provider."""
    own = vars(model).get("_api")
    return Use(model.role or own.role, own.named, scoring) if isinstance(own, StandIn) else None


def named_in(model: str | None) -> str:
    """Leave out a name that means the model under test, as `str(state.model)` does."""
    return "" if not model or model.startswith(OWN) else model


def install(name: str) -> Any:
    """Put the stand-ins in place, before the task's code is imported. Returns the model under test."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("get_model") is _inspects_get_model and module.__name__ != __name__:
            vars(module)["get_model"] = _get_model
    Model.api = property(_api_of, lambda model, api: vars(model).update(_api=api))
    Model._resolve_config = _config_of
    Model._set_role = _set_role
    Model.generate = _generate
    main = Model(_new_stand_in(model_name=name), GenerateConfig())
    init_active_model(main, GenerateConfig())
    return main


def _get_model(
    model: Any = None, *, role: str | None = None, default: Any = None, config: Any = None, **connection: Any
) -> Any:
    if isinstance(model, Model) or role in model_roles():
        return _inspects_get_model(model, role=role, config=config)
    model = model or default
    if isinstance(model, Model) or (model and model.startswith(_WITHOUT_PROVIDER)):
        return _inspects_get_model(None, role=role, default=model, config=config, **connection)
    use = Use(role or "", named_in(model))
    if not model and role_of(use) == "agent":
        return active_model()
    api = _new_stand_in(model_name=(model or role or "").partition("/")[2] or role)
    api.named, api.role = use.named, use.role
    made = Model(api, config or GenerateConfig())
    made._role = role
    return made


def _set_role(model: Any, role: str) -> None:
    """Inspect gives a role to a copy of a model, which must not share its stand-in."""
    model._role = role
    if isinstance(own := vars(model)["_api"], StandIn):
        model.api = own = copy(own)
        own.role = role


async def _generate(model: Any, input: Any, *args: Any, **more: Any) -> Any:
    """Watch for a simulated user that has no role, and would be played by the model under test."""
    caller, use = _caller(), use_of(model, scoring=SCORING.get())
    if caller and use and not use.scoring:
        caller.has_roles |= role_of(use) != "agent"
    if not (caller and use) or use.role or use.scoring or caller.has_roles or UNNAMED in given_roles:
        return await _inspects_generate(model, input, *args, **more)
    if caller.hears_itself(input):
        caller.calls.append(Use(UNNAMED))
        raise RuntimeError("The model under test is given its own reply as another's message.")
    # Inspect's `generate_loop` is in the model's own module, and works for whoever called it.
    asking = sys._getframe(1).f_globals.get("__name__", "")
    output = await _inspects_generate(model, input, *args, **more)
    if len(reply := output.completion.strip()) >= _TELLING_LENGTH:
        caller.said.append((reply, asking == Model.__module__ or not asking.startswith("inspect_ai.")))
    return output


def _caller() -> Caller | None:
    active = sample_active()
    return callers.get((str(active.sample.id), active.epoch)) if active else None


def _endpoint_of(model: Any) -> Json | None:
    caller, use = _caller(), use_of(model, scoring=SCORING.get())
    if not (caller and caller.endpoints and use):
        return None
    offered = caller.endpoints.get(role_of(use) or "", [])
    return next((one for one in offered if use.named in one["stands_for"]), next(iter(offered), None))


def _api_of(model: Any) -> Any:
    endpoint = _endpoint_of(model)
    return provider_for(endpoint) if endpoint else vars(model)["_api"]


def _config_of(model: Any, config: Any) -> Any:
    config = _inspects_config(model, config).model_copy(update=_LEFT_TO_THE_RELAY)
    if (endpoint := _endpoint_of(model)) and (caller := _caller()):
        config.extra_headers = (config.extra_headers or {}) | {"Authorization": f"Bearer {endpoint['token']}"}
        config.max_tokens = endpoint["limit"] or config.max_tokens
        if endpoint["role"] == "agent" and caller.system:
            config.system_message = "\n\n".join(filter(None, (caller.system, config.system_message)))
    return config


def provider_for(endpoint: Json) -> Any:
    """Inspect's provider for an endpoint. All units share it, so its own key opens nothing."""
    key = (endpoint["role"], endpoint["url"], endpoint["api"], endpoint["model"])
    if key not in _providers:
        name, url, settings = _provider(endpoint)
        api = _inspects_get_model(name, base_url=url, api_key="none", memoize=False, **settings).api
        _providers[key] = _watched(api, endpoint["role"])
    return _providers[key]


def _provider(endpoint: Json) -> tuple[str, str, Json]:
    model, url, api, host = (endpoint[name] for name in ("model", "url", "api", "price_list"))
    if api == "gemini":
        return f"google/{model}", url, {}
    if api == "messages":
        # Inspect drops a name's first part, as that of a cloud.
        return f"anthropic/{'relay/' if '/' in model else ''}{model}", url, {"max_retries": 0, "timeout": _DAY}
    settings: Json = {"max_retries": 0, "client_timeout": _DAY}
    if api == "responses" or host in ("openai", "azure"):
        return f"openai/{model}", f"{url}/v1", settings | {"responses_api": api == "responses", "background": False}
    if host in ("openrouter", "deepseek"):
        return f"{host}/{model}", f"{url}/v1", settings
    return f"openai-api/relay/{model}", f"{url}/v1", settings | {"strict_tools": False}


def _watched(api: Any, role: str) -> Any:
    generate = api.generate

    def note(error: Exception) -> None:
        if (caller := _caller()) and not (role == "agent" and status_code_of(error) in _BAD_REQUEST):
            caller.fault = caller.fault or f"A call of the {role} role failed: {type(error).__name__}: {error}"

    async def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            result = await generate(*args, **kwargs)
        except Exception as error:
            note(error)
            raise
        if isinstance(result, tuple) and isinstance(result[0], Exception):
            note(result[0])
        return result

    api.generate = watched
    return api
