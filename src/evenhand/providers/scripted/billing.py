"""What the scripted provider makes and charges. It shares no code with the ledger, so that it can check it."""

from dataclasses import dataclass
from decimal import Decimal

from evenhand.providers.scripted.script import Reply, Request, tokens_in
from evenhand.records.provider import Api

# USD per million tokens.
INPUT_PRICE, OUTPUT_PRICE = Decimal(2), Decimal(10)
CACHE_READ_PRICE, CACHE_WRITE_PRICE = Decimal("0.20"), Decimal("2.50")


@dataclass(frozen=True, slots=True)
class Output:
    """A reply after the request's limit. The counts cover all its choices."""

    text: str
    truncated: bool
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int

    @property
    def uncached(self) -> int:
        return self.input - self.cache_read - self.cache_write

    @property
    def usd(self) -> Decimal:
        return (
            self.uncached * INPUT_PRICE
            + self.cache_read * CACHE_READ_PRICE
            + self.cache_write * CACHE_WRITE_PRICE
            + self.output * OUTPUT_PRICE
        ) / 1_000_000


def produce(request: Request, reply: Reply) -> Output:
    given = request.input_tokens if reply.input_tokens is None else reply.input_tokens
    if request.api is Api.EMBEDDINGS:
        return Output("", False, given, 0, 0, 0, 0)
    text, wanted = reply.text, reply.output_tokens
    if wanted is None:
        wanted = tokens_in(len(text.encode())) + reply.reasoning
    made = wanted if request.limit is None or reply.ignore_limit else min(wanted, request.limit)
    # Reasoning comes first, so a limit takes from the text.
    reasoning = min(reply.reasoning, made)
    if made < wanted:
        text = text[: len(text) * (made - reasoning) // (wanted - reasoning)]
    # Gemini has no charge for writing to its cache in a call, and no field for one.
    writes = 0 if request.api is Api.GEMINI else reply.cache_write
    given = max(given, reply.cache_read + writes)
    return Output(
        text, made < wanted, given, reply.cache_read, writes, made * request.choices, reasoning * request.choices
    )
