"""Who may change state, and who may read prompts and replies."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request

_NO_TOKEN = "this needs a token, and the daemon has none; start it with SHIFTWATCH_TOKEN set"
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


@dataclass(frozen=True)
class Access:
    """`local` says that the daemon listens on loopback only, and is known by no other address.
    The `traffic_token` can post traffic, and nothing else."""

    local: bool
    token: str | None = field(default=None, repr=False)
    traffic_token: str | None = field(default=None, repr=False)

    def may_read_text(self, request: Request) -> bool:
        # A proxy, or a web page that has pointed its own name at 127.0.0.1, is not local.
        proxied = any(_FORWARDING.search(name.replace("_", "-")) for name in request.headers)
        proxied |= request.scope["http_version"] == "1.0"  # which nginx long spoke by default
        near = self.local and is_loopback(request.url.hostname) and not proxied
        return near or self._carries_token(request, basic=True)

    def require_text(self, request: Request) -> None:
        if not self.may_read_text(request):
            self._refuse(_BASIC)

    def require_write(self, request: Request) -> None:
        """Bearer only: a browser would add a remembered password to another site's request."""
        if not self._carries_token(request, basic=False):
            self._refuse("Bearer")

    def require_post(self, request: Request) -> None:
        if not self.traffic_token:
            self.require_write(request)
        elif not any(
            _carries(request, own, basic=False) for own in (self.traffic_token, self.token)
        ):
            raise HTTPException(
                401, "the token is missing or wrong", {"www-authenticate": "Bearer"}
            )

    def proof_for(self, request: Request) -> str | None:
        """For the forms of a page that was asked for with the token, so that it need not be typed
        again. Another site can make a browser send its password, but cannot read this."""
        if not (self.token and self._carries_token(request, basic=True)):
            return None
        return hmac.new(self.token.encode(), b"shiftwatch forms", "sha256").hexdigest()

    def require_form(self, request: Request, fields: Mapping[str, str]) -> None:
        """The token typed in, or else both the browser's password and the proof."""
        if self.token is None:
            raise HTTPException(403, _NO_TOKEN)
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(403, "this came from another site, so nothing was done")
        proof = self.proof_for(request)
        if "proof" in fields and not proof:
            # A browser sends its password unasked only under the path at which it was asked for.
            self._refuse(_BASIC)
        typed, wanted = fields.get("token", "").strip(), self.token
        if proof and not typed:
            typed, wanted = fields.get("proof", ""), proof
        if not hmac.compare_digest(typed.encode(), wanted.encode()):
            raise HTTPException(
                403, "the token is wrong, so nothing was done; go back and try again"
            )

    def _refuse(self, challenge: str) -> None:
        if self.token is None:
            raise HTTPException(403, _NO_TOKEN)
        raise HTTPException(401, "this needs the token", {"www-authenticate": challenge})

    def _carries_token(self, request: Request, *, basic: bool) -> bool:
        return _carries(request, self.token, basic=basic)


def _carries(request: Request, token: str | None, *, basic: bool) -> bool:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    given = value.encode() if scheme.lower() == "bearer" else b""
    if basic and scheme.lower() == "basic":
        try:
            given = base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return False
    return bool(token) and hmac.compare_digest(given, (token or "").encode())
