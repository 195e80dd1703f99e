"""Signing a browser in and out."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import SecretStr

from evenhand.web.body import Given
from evenhand.web.guard import COOKIE, SESSION_SECONDS
from evenhand.web.site import Here

router = APIRouter(tags=["session"])


class Token(Given):
    token: SecretStr


@router.post("/session", status_code=204)
def sign_in(site: Here, request: Request, response: Response, given: Token) -> None:
    """Trade the token for a cookie. A program needs none: it sends `Authorization: Bearer TOKEN`."""
    if not site.door.is_token(given.token.get_secret_value().strip()):
        raise HTTPException(401, "That is not this server's token.")
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, site.door.session(), SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")


@router.delete("/session", status_code=204)
def sign_out(response: Response) -> None:
    response.delete_cookie(COOKIE)
