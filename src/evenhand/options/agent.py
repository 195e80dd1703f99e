"""The options that choose the agent and its sandbox."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import field_validator

from evenhand.options.declaration import Need, Option, OptionGroup
from evenhand.options.values import ANY_CASE, as_names
from evenhand.records.call import Role


class AgentOptions(OptionGroup):
    heading, form_step = "The agent and its sandbox", "Agent"

    agent: Annotated[
        str | None,
        Option(
            "Agent",
            "NAME",
            "direct (the default for questions), reference (the default for tasks), pi, mini-swe-agent, codex, "
            "claude-code, a Python function (FILE.py:function or module:object), an HTTP service's URL, an agent.toml, "
            "command:SHELL_LINE, solution, nothing or replay:FILE.",
            key="agent",
            arms="repeat",
            in_view=True,
        ),
    ] = None
    system_prompt: Annotated[
        Path | None,
        Option(
            "System prompt file",
            "FILE",
            "A file with the agent's system prompt.",
            key="agent",
            arms="repeat",
            in_view=True,
        ),
    ] = None
    prompt_template: Annotated[
        Path | None,
        Option(
            "Prompt template file",
            "FILE",
            "A file with the prompt, in which {question} and a table's other columns are filled in.",
            key="agent",
            in_view=True,
        ),
    ] = None
    sandbox: Annotated[
        str,
        Option(
            "Sandbox",
            "NAME",
            "Where code runs: auto, bubblewrap, docker or local. local does not isolate it.",
            key="sandbox",
            needs=(Need.CODE,),
            in_view=True,
            commands=("regrade", "audit", "mine"),
        ),
    ] = "auto"
    network: Annotated[
        Literal["task", "none"],
        ANY_CASE,
        Option(
            "Network",
            "",
            "Under Docker: give a task the network that it asks for, or none.",
            key="labels",
            commands=("regrade", "audit"),
            needs=(Need.TASKS,),
        ),
    ] = "task"
    verifier: Annotated[
        Literal["apart", "live", "fresh"],
        ANY_CASE,
        Option(
            "Verifier",
            "",
            "Under Docker: run a task's tests apart from the agent's sandbox, live in it as Harbor does, or fresh, on "
            "its files alone.",
            key="labels",
            commands=("regrade", "audit"),
            needs=(Need.TASKS,),
        ),
    ] = "apart"
    agent_docker: Annotated[
        bool,
        Option(
            "Give the agent Docker",
            "",
            "Give the agent Docker and Compose, and so all the rights of the engine's root.",
            key="labels",
            flag="--agent-docker",
            needs=(Need.SANDBOX,),
        ),
    ] = False
    allow_env: Annotated[
        tuple[str, ...],
        Option(
            "Variables that a task or an agent may read",
            "NAME",
            "An environment variable that a task, a Python function or an agent.toml may read.",
            key=None,
            needs=(Need.CODE,),
            commands=("regrade", "audit"),
        ),
    ] = ()

    _variables = field_validator("allow_env", mode="before")(as_names)

    @field_validator("verifier", mode="before")
    @classmethod
    def _as_released(cls, value: Any) -> Any:
        """Read `task` as `live`. That was its first name, and stored runs have it."""
        return "live" if isinstance(value, str) and value.strip().lower() == "task" else value


class ApplicationOptions(OptionGroup):
    heading, form_step = "Your own function or HTTP service", "Agent"

    side_model: Annotated[
        tuple[str, ...],
        Option(
            "Further models",
            "PROVIDER/ID",
            "A further model that the agent may call, such as one for embeddings, under the same caps.",
            key="agent",
            models=(Role.AGENT, "side"),
            needs=(Need.APPLICATION, "model"),
        ),
    ] = ()
    agent_files: Annotated[
        tuple[str, ...],
        Option(
            "Files for the function",
            "PATTERN",
            "Give the function these files beside it, though they would be left out. !PATTERN leaves files out.",
            key="agent",
            commands=("resume",),
            needs=(Need.FUNCTION,),
        ),
    ] = ()
    agent_body: Annotated[
        str | None,
        Option(
            "Request body",
            "JSON",
            'What to POST to the service, such as {"query": "{question}"}. By default the row, without its answer.',
            key="agent",
            needs=(Need.SERVICE,),
        ),
    ] = None
    agent_header: Annotated[
        tuple[str, ...],
        Option(
            "Request headers",
            "'NAME: VALUE'",
            "A header for the service. For a secret, name a variable, as in Authorization: Bearer {AGENT_TOKEN}.",
            key="agent",
            needs=(Need.SERVICE,),
        ),
    ] = ()
    agent_reply: Annotated[
        str | None,
        Option(
            "Where the answer is",
            "PATH",
            "Where the answer is in the JSON that the agent returns, such as choices.0.message.content, or . for all "
            "of it. By default its field answer.",
            key="agent",
            needs=(Need.APPLICATION,),
        ),
    ] = None
    setup_check: Annotated[
        bool,
        Option(
            "Stop for an error of the set-up",
            "",
            "Stop with no score if the first units all end in an error of the set-up, such as a missing module.",
            key=None,
            commands=("resume",),
        ),
    ] = True

    _lists = field_validator("side_model", "agent_files", "agent_header", mode="before")(as_names)

    @field_validator("agent_body", mode="before")
    @classmethod
    def _as_json(cls, value: Any) -> Any:
        """A recipe may write it as a table, and Python as a dict."""
        return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else value
