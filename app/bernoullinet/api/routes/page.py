"""The web page at /, and its files under /static."""

from typing import Any

from fastapi import APIRouter
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

from bernoullinet.reports.html import WEB_DIRECTORY

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that a browser never mixes modules from two releases
}


class _StaticFiles(StaticFiles):
    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(_HEADERS)
        return response


router = APIRouter()
router.mount("/static", _StaticFiles(directory=WEB_DIRECTORY))


@router.get("/", include_in_schema=False)
async def get_page() -> Response:
    return FileResponse(WEB_DIRECTORY / "index.html", headers=_HEADERS)
