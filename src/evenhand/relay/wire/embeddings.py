"""OpenAI embeddings: input only."""

from contextlib import suppress

from evenhand.providers.rates import Writes
from evenhand.records.call import Usage
from evenhand.records.provider import Api
from evenhand.relay.wire.base import MALFORMED, Demands, Json, Reading, Wire, reported_usd, required, text


class Embeddings(Wire):
    api = Api.EMBEDDINGS
    turns_field = "input"
    limit_fields = ()
    generates = False

    def demands(self, body: Json, raw: bytes) -> Demands:
        return Demands(writes=Writes.NONE, tier="default")

    def read(self, events: list[Json]) -> Reading:
        reply = events[-1]
        reading = Reading(complete="data" in reply, error=reply.get("error"), served=text(reply.get("model")))
        with suppress(*MALFORMED):
            reading.reported_usd = reported_usd(reply["usage"])
            reading.usage = Usage(input=required(reply["usage"].get("prompt_tokens")))
        return reading
