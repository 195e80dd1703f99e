"""The base of what a request may hold."""

from pydantic import BaseModel, ConfigDict


class Given(BaseModel):
    """Not a Record: FastAPI needs its schema built at once."""

    model_config = ConfigDict(frozen=True, extra="forbid")
