"""The REST API. Every change that a page makes goes through it."""

from fastapi import APIRouter, Security
from fastapi.security import HTTPBearer

from evenhand.web.api import analysis, builder, comparing, jobs, prices, providers, runs, session
from evenhand.web.errors import Refusal

_REFUSALS: dict[int | str, str] = {
    401: "The token is missing or wrong",
    404: "Nothing has that id",
    409: "It cannot be done as things stand, or the runs' keys differ",
    422: "Bad input. Nothing was spent",
    "4XX": "Refused for another reason",
}
# This only tells the document. SecurityMiddleware checks it.
_TOKEN = HTTPBearer(auto_error=False, description="$EVENHAND_TOKEN, or else the file `token` under $EVENHAND_HOME.")
router = APIRouter(
    prefix="/api/v1",
    responses={status: {"model": Refusal, "description": why} for status, why in _REFUSALS.items()},
    dependencies=[Security(_TOKEN)],
    generate_unique_id_function=lambda route: route.name,
)
for part in (runs, analysis, jobs, builder, comparing, providers, prices, session):
    router.include_router(part.router)
