"""Embedding texts through the relay."""

import math
from collections.abc import Sequence

import orjson

from evenhand.client.client import Client, UnreadableReplyError
from evenhand.records.call import Endpoint


class Embedder(Client):
    async def embed(self, endpoint: Endpoint, texts: Sequence[str]) -> list[list[float]]:
        """A vector of length 1 for each text."""
        answer = await self._post(endpoint, "/v1/embeddings", orjson.dumps({"model": endpoint.model, "input": texts}))
        try:
            # Gemini leaves the index 0 out.
            items = sorted(orjson.loads(answer)["data"], key=lambda item: item.get("index", 0))
            vectors = [_unit(item["embedding"]) for item in items]
            if len(vectors) != len(texts) or len({*map(len, vectors)}) > 1:
                raise ValueError("not one vector for each text, all of a size")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise UnreadableReplyError(f"The reply holds no usable embeddings: {error}.") from error
        return vectors


def _unit(vector: Sequence[float]) -> list[float]:
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ValueError("a vector has no direction")
    return [value / length for value in vector]
