"""The options that limit what a run spends, and say how it is carried out."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from evenhand.options.declaration import Command, Option, OptionGroup
from evenhand.options.values import ANY_CASE, Cap, ClusterAddress, Count, Seconds
from evenhand.records.base import CapMode
from evenhand.records.shard import Owns, Shard, size, split

ShardName = Annotated[str, BeforeValidator(lambda name: str(Shard.named(name)))]

_CALLING: tuple[Command, ...] = ("resume", "regrade", "audit", "agreement", "relay")
"""The commands that make many calls to a provider."""


class BudgetOptions(OptionGroup):
    heading, form_step = "Caps and budgets", "Limits"

    max_usd: Annotated[
        Cap | None,
        Option(
            "Spending cap (USD)",
            "USD",
            "The spending cap, over all units and arms.",
            key=None,
            arms="shared",
            in_view=True,
            commands=(*_CALLING, "ask", "match", "mine"),
            help_in={
                "resume": "The new cap: a total that includes what the run has spent.",
                "audit": "The cap on what grading by a model costs in the whole audit. By default 1.",
                "agreement": "The spending cap. By default 1.",
                "ask": "The spending cap. By default 1.",
                "match": "The spending cap. By default 1.",
                "mine": "The cap on what --model spends on this folder's statements, in all. By default 1.",
            },
        ),
    ] = None
    max_usd_per_unit: Annotated[
        Cap | None,
        Option(
            "Spending cap per problem (USD)",
            "USD",
            "The cap on each attempt at a problem. Reaching it counts against the agent.",
            key="budgets.usd",
            in_view=True,
        ),
    ] = None
    cap_mode: Annotated[
        CapMode,
        ANY_CASE,
        Option(
            "Cap mode",
            "",
            "strict never passes a cap. average never alters a call.",
            key="cap_mode",
            arms="shared",
            in_view=True,
            commands=("agreement", "relay"),
        ),
    ] = "strict"
    timeout: Annotated[
        Seconds | None,
        Option(
            "Time per problem (seconds)",
            "SECONDS",
            "The agent's time in each attempt.",
            key="budgets.seconds",
            in_view=True,
        ),
    ] = None
    max_turns: Annotated[
        Count | None,
        Option(
            "Turns per problem",
            "N",
            "The model's replies in each attempt. By default 200, and 1,000 for a service.",
            key="budgets.turns",
            in_view=True,
        ),
    ] = None
    max_calls_per_unit: Annotated[
        Count | None,
        Option("Calls per problem", "N", "The calls that the agent may make in each attempt.", key="budgets.calls"),
    ] = None
    max_tokens_per_unit: Annotated[
        Count | None,
        Option(
            "Tokens per problem",
            "N",
            "The tokens, in and out, that the agent may use in each attempt.",
            key="budgets.tokens",
        ),
    ] = None


class RunOptions(OptionGroup):
    heading, form_step = "Running", "Limits"

    k: Annotated[
        int,
        Field(ge=1, le=1000),
        Option(
            "Attempts per problem",
            "N",
            "Attempts at each problem. By default 1, and 5 in an experiment.",
            key=None,
            arms="shared",
            in_view=True,
            flag="-k",
            commands=("demo",),
            help_in={"demo": "Attempts at each problem. By default 5."},
        ),
    ] = 1
    concurrency: Annotated[
        int | None,
        Field(ge=1, le=4096),
        Option(
            "Units at a time",
            "N",
            "Units to run at a time. By default 16, two a core in sandboxes, and 1 for a local provider.",
            key=None,
            commands=(*_CALLING, "ask"),
            help_in={"relay": "The calls to expect at a time, for sharing out the money. By default 16."},
        ),
    ] = None
    fail_under: Annotated[
        float | None,
        Field(ge=0, le=1),
        Option(
            "Gate",
            "RATE",
            "Fail, with exit status 5, if the pass rate is below this, from 0 to 1.",
            key=None,
            commands=("regrade", "agreement"),
            help_in={"agreement": "Fail, with exit status 5, if the agreement is below this, from 0 to 1."},
        ),
    ] = None
    max_drop: Annotated[
        float | None,
        Field(ge=0, lt=100),
        Option(
            "Allowed drop (points)",
            "POINTS",
            "In an experiment of two arms, fail with exit status 5 unless the first is at most this far behind.",
            key=None,
            arms="shared",
        ),
    ] = None
    stop_early: Annotated[
        bool,
        Option(
            "Stop early",
            "",
            "End an experiment once its verdict is in, or could hardly come.",
            key=None,
            arms="shared",
            in_view=True,
            commands=("resume",),
            help_in={
                "resume": "End an experiment once its verdict is in. By default, one that has done so is finished."
            },
        ),
    ] = False
    shard: Annotated[
        ShardName | None,
        Option(
            "Shard",
            "I/N",
            "Run part I of N, on its share of the spending cap. evenhand merge joins the parts.",
            key=None,
            arms="shared",
        ),
    ] = None
    cluster: Annotated[
        ClusterAddress,
        Option(
            "Cluster",
            "ADDRESS",
            "Run the units on the workers of the Dask scheduler at tls://HOST:PORT. none runs them here.",
            key=None,
            arms="shared",
            commands=("resume",),
        ),
    ] = None
    out: Annotated[
        Path | None,
        Option(
            "Folder",
            "DIR",
            "The folder to write. By default a new one under runs/.",
            key=None,
            arms="shared",
            commands=("regrade", "audit", "agreement", "relay", "demo"),
            help_in={
                "audit": "Keep each control's run, and audit.json, in this folder.",
                "relay": "The ledger's folder. Give it again to continue under the same cap.",
            },
        ),
    ] = None

    def units_among(self, problems: Iterable[str]) -> Owns:
        """Return a test of whether this run holds an attempt at one of these problems. A shard holds only some."""
        return split(self.shard, problems, self.k)

    def count_units(self, problems: int) -> int:
        """Return how many units it holds of so many problems."""
        return size(self.shard, problems * self.k)


class ProviderOptions(OptionGroup):
    heading, form_step = "When a provider fails or is slow", "Limits"

    retries: Annotated[
        int,
        Field(ge=0, le=100),
        Option(
            "Retries",
            "N",
            "How often to repeat a call that the provider failed.",
            key=None,
            commands=(*_CALLING, "ask", "match"),
        ),
    ] = 4
    max_wait: Annotated[
        float,
        Field(ge=0, le=7 * 86_400),
        Option(
            "Wait out an outage (seconds)",
            "SECONDS",
            "How long to wait out an outage or a rate limit.",
            key=None,
            commands=_CALLING,
        ),
    ] = 600
    rpm: Annotated[
        Count | None,
        Option(
            "Requests a minute",
            "N",
            "The requests a minute to send each model, if its provider does not say.",
            key=None,
            commands=_CALLING,
        ),
    ] = None
    tpm: Annotated[
        Count | None,
        Option(
            "Tokens a minute",
            "N",
            "The tokens a minute to send each model, if its provider does not say.",
            key=None,
            commands=_CALLING,
        ),
    ] = None
    call_timeout: Annotated[
        Seconds | None,
        Option(
            "Wait for a reply (seconds)",
            "SECONDS",
            "How long a provider may stay silent. By default at most 600.",
            key=None,
            commands=("agreement", "relay"),
        ),
    ] = None
    allow_model_change: Annotated[
        bool,
        Option(
            "Continue if the provider serves another model",
            "",
            "Continue if the replies begin to name another model.",
            key=None,
            flag="--allow-model-change",
            commands=("resume", "regrade", "agreement"),
        ),
    ] = False
