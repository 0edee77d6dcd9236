"""Signing in with a secret key. The cookie is signed by that key, so revoking the key signs its users out."""

import hmac
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from infra.web.console.home import ThisHome
from infra.web.console.pages import page
from slatewise import clock
from slatewise.key import bearer

SESSION = 7 * clock.DAY
MAX_FORM_BYTES = 4096

router = APIRouter()


async def require(request: Request, home: ThisHome) -> None:
    """A script may send the key itself, as it does to the other servers."""
    cookie, key = request.cookies.get(_cookie_name(request), ""), bearer(request.headers.get("authorization"))
    if not (_is_valid(cookie, home.keys.secret) or home.keys.is_secret(key)):
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        raise HTTPException(303, "Sign in first", {"Location": f"/sign-in?{urlencode({'to': wanted})}"})


@router.get("/sign-in")
def form(request: Request) -> Response:
    return page(request, "sign_in.html", refused=False)


@router.post("/sign-in")
async def sign_in(request: Request, home: ThisHome, to: str = "/") -> Response:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            raise HTTPException(413, "That is too long for a key.")
    key = parse_qs(body.decode(errors="replace")).get("key", [""])[0].strip()
    if not home.keys.is_secret(key):
        return page(request, "sign_in.html", 401, refused=True)
    response = RedirectResponse("/" + to.lstrip("/"), 303)  # with two slashes it would name another host
    token, secure = _token(key, str(clock.now() + SESSION)), request.url.scheme == "https"
    response.set_cookie(_cookie_name(request), token, SESSION // clock.SECOND, secure=secure, httponly=True)
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(_cookie_name(request))
    return response


def _cookie_name(request: Request) -> str:
    """A browser shares cookies among a host's ports, and each may be the console of another home."""
    return f"slatewise-{request.url.port or ''}"


def _is_valid(token: str, keys: list[str]) -> bool:
    expires = token.partition(".")[0]
    signed = any(hmac.compare_digest(token.encode(), _token(key, expires).encode()) for key in keys)
    return signed and int(expires) > clock.now()


def _token(key: str, expires: str) -> str:
    return f"{expires}.{hmac.new(key.encode(), f'console until {expires}'.encode(), 'sha256').hexdigest()}"
