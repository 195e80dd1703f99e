"""Comparisons and leaderboards."""

from typing import Annotated

from fastapi import APIRouter, Query

from evenhand.records.comparison import Comparison
from evenhand.web import comparing
from evenhand.web.site import Here

router = APIRouter(tags=["comparing"])


@router.get("/compare")
def compare(site: Here, asked: Annotated[comparing.Asked, Query()]) -> Comparison:
    """Runs that are not alike give 409, with the fields that differ."""
    return comparing.compared(site.library, asked)


@router.get("/leaderboards")
def list_leagues(site: Here) -> list[comparing.League]:
    return comparing.leagues(site.library)


@router.get("/leaderboards/{run}")
def get_leaderboard(site: Here, run: str) -> comparing.Leaderboard:
    """That run and all that can be compared with it, ranked."""
    return comparing.leaderboard(site.library, run)
