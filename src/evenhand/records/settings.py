"""Kinds of value that a recipe's options share."""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(ge=1, le=10**12)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]
