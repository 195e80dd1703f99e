"""The settings that the relay applies to every call of a run."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from evenhand.options.recipe import SAMPLERS, Recipe
from evenhand.providers.windows import ServerWindow
from evenhand.records.provider import Api

LONGEST_SILENCE, LEAST_SILENCE = 600.0, 45.0
LONGEST_RETRY_AFTER = 300
KEPT_PROMPTS = 16
# Ollama's and LM Studio's smallest default.
LEAST_WINDOW = 2048


class CountedPrompt(NamedTuple):
    """A prompt that the server read whole, and its count."""

    texts: Counter[str]
    tokens: int


class ContextGuard:
    """What is known of one model's context window, and of the prompts that its server has read whole."""

    def __init__(self, offer: ServerWindow, api: Api) -> None:
        self.offer, self.api = offer, api
        self.window = offer.tokens or (LEAST_WINDOW if offer.server else math.inf)
        self.earlier: deque[CountedPrompt] = deque(maxlen=KEPT_PROMPTS)
        self.framing: int | None = None
        """What the server adds to a prompt of one turn."""


@dataclass(frozen=True, slots=True)
class Rules:
    """The pins, the retry policy and the rate limits of a run."""

    pins: dict[str, int | float | str] = field(default_factory=dict)
    """Sampler settings that replace the agent's own."""
    serving_provider: str | None = None
    context_window: int | None = None
    retries: int = 4
    max_wait: float = 0
    """How long an outage or a rate limit is waited out, at no cost in retries."""
    rpm: int | None = None
    """The requests a minute that each model is sent."""
    tpm: int | None = None
    """The tokens a minute that each model is sent."""
    allow_model_change: bool = True
    silence: float = LONGEST_SILENCE
    """How long a provider may send nothing."""
    backoff: float = 0.5
    """The first pause before a retry. It doubles each time."""
    gives_up: bool = True
    """Whether the relay stops on a bad API key, an unknown model, an empty account or a dead provider."""
    guards: dict[str, ContextGuard] = field(default_factory=dict)
    """A guard for each model, by name, whose server might cut a prompt without saying so."""
    told_not_to_cut: frozenset[str] = frozenset()
    """The models for which OpenRouter would drop the middle of a long prompt."""

    @property
    def longest_pause(self) -> float:
        """The longest pause that is granted when a provider asks for one."""
        return self.max_wait or LONGEST_RETRY_AFTER

    @classmethod
    def of(cls, recipe: Recipe, *, gives_up: bool = True) -> "Rules":
        pins = {name: getattr(recipe, name) for name in SAMPLERS}
        # A call that outlives its unit is waited for, since only its end tells a slow model from a dead provider.
        silence = min(LONGEST_SILENCE, max(LEAST_SILENCE, 5 * (recipe.timeout or LONGEST_SILENCE)))
        return cls(
            pins={name: value for name, value in pins.items() if value not in (None, "{}")},
            serving_provider=recipe.serving_provider,
            context_window=recipe.context_window,
            retries=recipe.retries,
            max_wait=recipe.max_wait,
            rpm=recipe.rpm,
            tpm=recipe.tpm,
            allow_model_change=recipe.allow_model_change or not gives_up,
            silence=recipe.call_timeout or silence,
            gives_up=gives_up,
        )
