"""Who may see the dashboard: this machine's own browser, or whoever has the token."""

from secrets import token_hex

from aiohttp import web
from aiohttp.typedefs import Handler

from cachebill.app.access import carries_token, is_secret, names_this_machine
from cachebill.dashboard.pages.render import render


@web.middleware
async def check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not names_this_machine(request.headers):
        raise web.HTTPForbidden(text="Open the dashboard as localhost, or start it with --token.")
    return await handler(request)


class TokenGuard:
    """Programs send the token in a header. A browser gives it once, and gets a cookie for this run."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie = f"cachebill-{token_hex(4)}"  # the ports of a host share its cookies
        self._pass = token_hex(32)

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        typed = (await request.post()).get("token") or request.query.get("token")
        if is_secret(typed, self._token):
            page = request.rel_url.without_query_params("token")
            location = f"./{page.raw_name}?{page.raw_query_string}".removesuffix("?")
            response = web.Response(status=303, headers={"location": location})
            # Behind a TLS proxy, the cookie must not travel to the same host over plain HTTP.
            is_tls = request.headers.get("x-forwarded-proto", "").startswith("https")
            response.set_cookie(
                self._cookie, self._pass, httponly=True, samesite="Lax", secure=is_tls or None
            )
            return response
        has_pass = is_secret(request.cookies.get(self._cookie), self._pass)
        if has_pass or carries_token(request.headers, self._token, or_as_bearer=True):
            return await handler(request)
        return web.Response(
            status=401, text=render("token_page", wrong=bool(typed)), content_type="text/html"
        )
