"""All that is needed to start a run. Flags and TOML both make this object."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from evenhand.records.base import Money, Record
from evenhand.records.price import PriceOverride

Cap = Annotated[Money, Field(ge=Decimal("0.000001"), le=10**9)]
CapMode = Literal["strict", "average"]
Count = Annotated[int, Field(ge=1, le=10**12)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]


class Recipe(Record):
    benchmark: str = Field(min_length=1)
    data: Path | None = None
    grader: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    sheet: str | None = None

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    sample: Count | None = None
    seed: int = 0
    limit: Count | None = None
    k: int = Field(default=1, ge=1, le=1000)

    agent: str | None = None
    system_prompt: Path | None = None
    prompt_template: Path | None = None

    model: str | None = None
    user_model: str | None = None
    judge_model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    serving_provider: str | None = None
    price: PriceOverride | None = None
    """Of the agent's model."""
    prices: dict[str, PriceOverride] = Field(default_factory=dict)
    """Of any model, by name."""

    max_tokens: Count | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    context_window: Count | None = None

    max_usd: Cap | None = None
    max_usd_per_unit: Cap | None = None
    cap_mode: CapMode = "strict"
    max_calls_per_unit: Count | None = None
    max_tokens_per_unit: Count | None = None
    timeout: Seconds | None = None

    retries: int = Field(default=4, ge=0, le=100)
    call_timeout: Seconds | None = None
    concurrency: int | None = Field(default=None, ge=1, le=4096)
    sandbox: str = "auto"
    out: Path | None = None
