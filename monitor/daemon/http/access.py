"""This module decides who may change state, and who may read prompts and replies."""

import base64
import hmac
import ipaddress
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

LINK_SECONDS, SESSION_SECONDS = 3600, 7 * 86400
_PROCESS_KEY = secrets.token_hex(32)
_NO_TOKEN = "this needs a token, and the daemon has none for it; start it with SHIFTWATCH_TOKEN set"
_BASIC = 'Basic realm="shiftwatch: any name, and the token as password"'
_FORWARDING = re.compile(
    r"forward|^via$|(client|real|connecting|remote|originating)-?(ip|addr)|proxy-(?!connection)"
    r"|^x-(original|envoy|scheme|url-scheme|amzn-trace)|^(cf|cdn|tailscale)-|^front-end-https"
)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def sign_in_link(base_url: str, token: str | None, page: str = "") -> str:
    """Return an address that signs a browser in, and takes it to that page. It does not hold the
    daemon's token, and where there is none, it works for this process only."""
    code = _signed_code(token or _PROCESS_KEY, "link", LINK_SECONDS)
    return f"{base_url}/sign-in?code={code}" + f"&page={page}" * bool(page)


@dataclass(frozen=True)
class Access:
    """`Access` decides what a request may do. The `traffic_token` can only post traffic.

    `local` says that the daemon listens on loopback only, and is known by no other address. That
    counts only while neither token is set, since a proxy can look like loopback.
    """

    local: bool
    token: str | None = field(default=None, repr=False)
    traffic_token: str | None = field(default=None, repr=False)

    def may_read_text(self, request: Request) -> bool:
        if self.token or self.traffic_token:
            return self._carries_token(request, basic=True)
        # A proxy, or a web page that has pointed its own name at 127.0.0.1, is not local.
        proxied = any(_FORWARDING.search(name.replace("_", "-")) for name in request.headers)
        proxied |= request.scope["http_version"] == "1.0"  # Older nginx speaks this by default.
        return self.local and is_loopback(request.url.hostname) and not proxied

    def sign_in(self, request: Request) -> Response:
        """Exchange the code of a `sign_in_link` for a cookie, which stands for the token as a
        password. If the link has expired, ask for that password."""
        key, page = self.token or _PROCESS_KEY, request.query_params.get("page", "")
        if not _is_valid_code(request.query_params.get("code", ""), key, "link"):
            self.require_text(request)
        page = page if re.fullmatch(r"policies(/\w[\w.-]*)+", page, re.ASCII) else ""
        response = RedirectResponse(f"./{page}", 303, {"cache-control": "no-store"})
        secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
        session = _signed_code(key, "session", SESSION_SECONDS)
        # Without a path, the cookie holds for wherever a proxy has put these pages.
        response.set_cookie(
            self._cookie, session, SESSION_SECONDS, path=None, secure=secure, httponly=True
        )
        return response

    @property
    def _cookie(self) -> str:
        """Return the cookie's name. It differs by token, since a host's ports share cookies."""
        return f"shiftwatch-{_signature(self.token or self.traffic_token or '', 'cookie')[:4]}"

    def require_text(self, request: Request) -> None:
        if not self.may_read_text(request):
            self._refuse(_BASIC)

    def require_write(self, request: Request) -> None:
        """Require a bearer token. A browser adds a saved password to other sites' requests."""
        if not self._carries_token(request, basic=False):
            self._refuse("Bearer")

    def require_post(self, request: Request) -> None:
        tokens = self.traffic_token, self.token
        if not self.traffic_token:
            self.require_write(request)
        elif not any(_carries(request, token, basic=False) for token in tokens):
            challenge = {"www-authenticate": "Bearer"}
            raise HTTPException(401, "the token is missing or wrong", challenge)

    def csrf_token_for(self, request: Request) -> str | None:
        """Return the CSRF token for the forms of a signed-in browser's page. Another site can make
        a browser send its password, but cannot read this value."""
        if not (self.token and self._carries_token(request, basic=True)):
            return None
        return _signature(self.token, "forms")

    def require_form(self, request: Request, fields: Mapping[str, str]) -> None:
        """Require a signed-in browser, and the CSRF token in the form's field `proof`."""
        if self.token is None:
            raise HTTPException(403, _NO_TOKEN)
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(403, "this came from another site, so nothing was done")
        proof = self.csrf_token_for(request)
        if "proof" in fields and not proof:
            # A browser sends its password unasked only under the path at which it was asked for.
            self._refuse(_BASIC)
        if not (proof and hmac.compare_digest(fields.get("proof", "").encode(), proof.encode())):
            raise HTTPException(403, "this form is not valid, so nothing was done; reload its page")

    def _refuse(self, challenge: str) -> None:
        if self.token is None:
            raise HTTPException(403, _NO_TOKEN)
        raise HTTPException(401, "this needs the token", {"www-authenticate": challenge})

    def _carries_token(self, request: Request, *, basic: bool) -> bool:
        """Check for the token. With `basic`, a browser's password or cookie counts too."""
        session = request.cookies.get(self._cookie, "") if basic else ""
        signed_in = _is_valid_code(session, self.token or _PROCESS_KEY, "session")
        return signed_in or _carries(request, self.token, basic=basic)


def _signature(key: str, purpose: str) -> str:
    return hmac.new(key.encode(), f"shiftwatch {purpose}".encode(), "sha256").hexdigest()


def _signed_code(key: str, purpose: str, seconds: int) -> str:
    """Return a text that only the key's holder can make, and that is valid for that long."""
    until = int(time.time()) + seconds
    return f"{until}.{_signature(key, f'{purpose} {until}')[:32]}"


def _is_valid_code(text: str, key: str, purpose: str) -> bool:
    match = re.fullmatch(r"([0-9]{1,12})\.([0-9a-f]{32})", text)
    if not match or int(match[1]) < time.time():
        return False
    return hmac.compare_digest(match[2], _signature(key, f"{purpose} {match[1]}")[:32])


def _carries(request: Request, token: str | None, *, basic: bool) -> bool:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    sent = value.encode() if scheme.lower() == "bearer" else b""
    if basic and scheme.lower() == "basic":
        try:
            sent = base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return False
    return bool(token) and hmac.compare_digest(sent, (token or "").encode())
