"""What is known of a model's context window."""

from dataclasses import dataclass
from enum import StrEnum


class ServerKind(StrEnum):
    """The servers that Evenhand recognises."""

    LLAMA_CPP = "llama.cpp"
    VLLM = "vLLM"
    OLLAMA = "Ollama"
    LM_STUDIO = "LM Studio"
    OMLX = "oMLX"

    @property
    def cuts(self) -> bool:
        """Whether the server may silently truncate a prompt that is too long."""
        return self in (ServerKind.OLLAMA, ServerKind.LM_STUDIO)

    @property
    def how_to_raise(self) -> str:
        return _HOW_TO_RAISE[self]


_HOW_TO_RAISE = {
    ServerKind.LLAMA_CPP: "start llama-server with a larger --ctx-size, or a smaller --parallel, whose slots divide it",
    ServerKind.VLLM: "start vllm serve with a larger --max-model-len",
    ServerKind.OLLAMA: (
        "restart ollama serve with a larger OLLAMA_CONTEXT_LENGTH, or set PARAMETER num_ctx in the model's Modelfile"
    ),
    ServerKind.LM_STUDIO: "unload the model, and load it again with: lms load MODEL --context-length N",
    ServerKind.OMLX: "set a larger max_context_window in the model's settings, in oMLX's dashboard",
}


@dataclass(frozen=True, slots=True)
class ServerWindow:
    """A server's window for one model."""

    tokens: int | None = None
    server: ServerKind | None = None
    reported: int | None = None
    """What the server said, where a trial call found less."""
    tried: bool = False
    """A trial call showed what it does with a prompt that is too long."""
    refuses: bool = False
    """That call got an error."""
    counts: bool = False
    """Its token counts have proved sound, so that a prompt in doubt can be counted again."""

    @property
    def advice(self) -> str:
        return f"To raise it, {self.server.how_to_raise}." if self.server else "Only its server can raise it."
