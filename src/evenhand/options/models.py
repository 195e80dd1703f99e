"""The options that name the models, and the settings that are pinned on the agent's calls."""

from typing import Annotated, Any, get_args

from pydantic import Field, ValidationInfo, field_validator

from evenhand.options.declaration import Need, Option, OptionGroup
from evenhand.options.extra_body import extra_body_text
from evenhand.options.values import ANY_CASE, Count, Effort
from evenhand.records.call import Role
from evenhand.records.price import PriceOverride

MAX_JUDGES = 15


class ModelOptions(OptionGroup):
    heading, form_step = "Models and their servers", "Models"

    model: Annotated[
        str | None,
        Option(
            "Model",
            "[PROVIDER/]ID",
            "The agent's model. scripted/good tries a recipe for free.",
            key="models",
            models=(Role.AGENT, "main"),
            arms="repeat",
            in_view=True,
        ),
    ] = None
    user_model: Annotated[
        str | None,
        Option(
            "Simulated user's model",
            "PROVIDER/ID",
            "The model that plays the user in a conversation.",
            key="models",
            models=(Role.USER, "main"),
            in_view=True,
            needs=(Need.USER,),
        ),
    ] = None
    judge_model: Annotated[
        tuple[str, ...],
        Field(max_length=MAX_JUDGES),
        Option(
            "Judge's model",
            "PROVIDER/ID",
            "The model that grades. Several make a panel.",
            key="models",
            models=(Role.JUDGE, "main"),
            in_view=True,
            commands=("regrade", "audit", "agreement"),
            needs=(Need.JUDGE,),
        ),
    ] = ()
    judge_max_tokens: Annotated[
        Count | None,
        Option(
            "Judge's output limit (tokens)",
            "N",
            "The output limit of a judge's reply. By default 4,096.",
            key="models",
            commands=("regrade", "audit", "agreement"),
            needs=(Need.JUDGE,),
        ),
    ] = None
    base_url: Annotated[
        str | None,
        Option(
            "Base URL",
            "URL",
            "The address of a server that is not among the providers. It ends in /v1.",
            key=None,
            arms="per_model",
            commands=("regrade", "audit", "agreement", "ask", "match", "relay", "mine"),
        ),
    ] = None
    api_key_env: Annotated[
        str | None,
        Option(
            "Variable that holds its API key",
            "NAME",
            "The name of the environment variable that holds the API key.",
            key=None,
            arms="per_model",
            commands=("regrade", "audit", "agreement", "ask", "match", "relay", "mine"),
        ),
    ] = None
    serving_provider: Annotated[
        str | None,
        Option(
            "Serving provider",
            "NAME",
            "On OpenRouter, the one provider that may serve the model.",
            key="models",
            commands=("relay",),
        ),
    ] = None
    price: Annotated[
        PriceOverride | None,
        Option(
            "Prices",
            "IN,OUT",
            "The model's price in USD per million tokens, in place of the listed one. "
            "Cache rates may follow: READ,WRITE.",
            key=None,
            arms="per_model",
            in_view=True,
            commands=("ask", "match", "relay", "mine"),
        ),
    ] = None
    prices: Annotated[
        dict[str, PriceOverride],
        Option(
            "Prices",
            "MODEL=IN,OUT",
            "The price of any model by its name, such as a judge's.",
            key=None,
            in_view=True,
            commands=("regrade", "audit", "agreement", "relay"),
        ),
    ] = Field(default_factory=dict)

    @field_validator("judge_model", mode="before")
    @classmethod
    def _panel(cls, value: Any) -> Any:
        given = value if isinstance(value, list | tuple) else [] if value is None else [value]
        if not all(isinstance(one, str) for one in given):
            raise ValueError("give a model's name, or a list of them")
        names = [name.strip() for one in given for name in one.split(",")]
        if not all(names):
            raise ValueError("give a model's name, or leave the option out")
        return names

    @field_validator("prices", mode="before")
    @classmethod
    def _named_prices(cls, value: Any) -> Any:
        if not isinstance(value, list | str):
            return value
        pairs = [str(one).rpartition("=") for one in ([value] if isinstance(value, str) else value)]
        if not all(name.strip() for name, _, _ in pairs):
            raise ValueError("give MODEL=IN,OUT, in USD per million tokens")
        prices: dict[str, str] = {}
        for name, _, price in pairs:
            if name.strip() in prices:
                raise ValueError(f"'{name.strip()}' is given twice")
            prices[name.strip()] = price
        return prices


class SamplingOptions(OptionGroup):
    """The relay pins these in this order."""

    heading, form_step = "Sampling", "Models"

    temperature: Annotated[
        float | None,
        Field(ge=0, le=2),
        Option(
            "Temperature",
            "T",
            "The temperature of each of the agent's calls.",
            key="sampler",
            arms="repeat",
            commands=("relay",),
        ),
    ] = None
    top_p: Annotated[
        float | None,
        Field(gt=0, le=1),
        Option("Top-p", "P", "The top_p of each call.", key="sampler", arms="repeat", commands=("relay",)),
    ] = None
    max_tokens: Annotated[
        Count | None,
        Option(
            "Output limit (tokens)",
            "N",
            "The output limit of each call.",
            key="sampler",
            arms="repeat",
            commands=("relay",),
        ),
    ] = None
    reasoning_effort: Annotated[
        Effort | None,
        ANY_CASE,
        Option(
            "Reasoning effort",
            "LEVEL",
            f"The reasoning effort of each call: {', '.join(get_args(Effort))}.",
            key="sampler",
            arms="repeat",
            commands=("relay",),
        ),
    ] = None
    thinking_budget: Annotated[
        int | None,
        Field(ge=0, le=10**9),
        Option(
            "Thinking budget (tokens)",
            "N",
            "The tokens that the model may think for in each call, in place of an effort. 0 turns thinking off.",
            key="sampler",
            arms="repeat",
            commands=("relay",),
        ),
    ] = None
    extra_body: Annotated[
        str | None,
        Option(
            "Extra body fields",
            "JSON",
            'More fields for each call, such as {"top_k": 20}. They are recorded, so never put an API key here.',
            key="sampler",
            arms="repeat",
            commands=("relay",),
        ),
    ] = None
    context_window: Annotated[
        Count | None,
        Option(
            "Context window (tokens)",
            "N",
            "The model's context window, in tokens. By default, what its server offers.",
            key="context_window",
            arms="list",
            commands=("relay",),
        ),
    ] = None

    @field_validator("extra_body", mode="before")
    @classmethod
    def _json_object(cls, value: Any) -> Any:
        return None if value is None else extra_body_text(value)

    @field_validator("thinking_budget")
    @classmethod
    def _fits(cls, budget: int | None, info: ValidationInfo) -> int | None:
        if budget is not None and info.data.get("reasoning_effort"):
            raise ValueError("a provider takes a budget or a reasoning effort, not both")
        if budget and (limit := info.data.get("max_tokens")) and limit <= budget:
            raise ValueError(f"thinking counts against the output limit, which is {limit:,}, so it must be less")
        return budget
