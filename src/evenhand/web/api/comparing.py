"""Comparisons and leaderboards."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from starlette.responses import Response

from evenhand.exchange import exporting
from evenhand.records.comparison import Comparison
from evenhand.web import comparing, leaderboards
from evenhand.web.api.runs import FILE
from evenhand.web.site import CurrentSite

router = APIRouter(tags=["comparing"])


@router.get("/compare")
def compare(site: CurrentSite, asked: Annotated[comparing.CompareQuery, Query()]) -> Comparison:
    """Runs that are not alike give 409, with the fields that differ."""
    return comparing.compared(site.library, asked)


@router.get("/compare/export/{format}", response_class=Response, responses=FILE)
def export_comparison(
    site: CurrentSite, format: Literal["html", "markdown", "json"], asked: Annotated[comparing.CompareQuery, Query()]
) -> Response:
    found = compare(site, asked)
    text = found.model_dump_json(indent=2) if format == "json" else "".join(exporting.comparison_text(found, format))
    saved = {"content-disposition": f'attachment; filename="comparison.{"md" if format == "markdown" else format}"'}
    return Response(text, media_type="application/octet-stream", headers=saved)


@router.get("/leaderboards")
def list_leagues(site: CurrentSite) -> list[leaderboards.ComparableRuns]:
    return leaderboards.leagues(site.library)[0]


@router.get("/leaderboards/{run}")
def get_leaderboard(site: CurrentSite, run: str) -> leaderboards.Leaderboard:
    """Rank this run among all that can be compared with it."""
    return leaderboards.leaderboard(site.library, run)
