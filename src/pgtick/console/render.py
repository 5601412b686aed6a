"""Draws a template, with what every page needs."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from pgtick.console import wording
from pgtick.console.schedulers.base import Scheduler
from pgtick.console.visit import Console
from pgtick.schedule import clock

_templates = Environment(
    loader=PackageLoader("pgtick.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "cut": wording.cut,
    "duration": wording.duration,
    "option_text": wording.option_text,
    "sentence": wording.sentence,
    "label": lambda name: name.replace("_", " ").capitalize(),
    "number": "{:,}".format,
}


def render(
    request: Request,
    template: str,
    scheduler: Scheduler | None = None,
    http_status: int = 200,
    **values: Any,
) -> HTMLResponse:
    console: Console = request.app.state.console
    visit = getattr(request.state, "visit", None)
    server = request.query_params.get("server")

    def url(path: str, **parameters: object) -> str:
        """An address on the server that this page shows."""
        known = {"server": server if server in console.servers else None} | parameters
        query = urlencode({name: value for name, value in known.items() if value})
        return f"{path}?{query}" if query else path

    if scheduler:
        now, zone = scheduler.now, clock.zone(scheduler.timezone)

        def when(instant: datetime, seconds: bool = False) -> str:
            return wording.when(instant, now, zone, seconds)

        values |= {"when": when, "zone": zone}
    page = _templates.get_template(f"{template}.html").render(
        template=template,
        console=console,
        visit=visit,
        server_asked_for=server,
        kind=visit and visit.kind,
        scheduler=scheduler,
        url=url,
        **values,
    )
    return HTMLResponse(page, http_status)
