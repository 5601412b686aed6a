"""The built-ins HTTP and Download."""

import asyncio
import base64
import json
import logging
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from email.message import Message
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import httpx2
from pydantic import BeforeValidator, Field, StringConstraints

from pgtick.steps import files
from pgtick.steps.context import Host, StepContext, StepError, StepResult
from pgtick.steps.credentials import Credentials, require_private, tls_context
from pgtick.steps.output import Output
from pgtick.steps.parameters import Parameters, Text, TextOrSecret, Texts
from pgtick.steps.threads import entered, in_thread
from pgtick.store.redact import is_sensitive, passwords

_MOST_REDIRECTS = 10
_MOST_WORKERS = 16
_SILENCE = 60
"""Seconds for which a download may receive nothing."""

# Another Host could steer a secret to a different site behind the same address.
_OWN_HEADERS = frozenset({"host", "content-length", "transfer-encoding"})

# These log whole URLs and replies' headers, which may hold tokens.
for _name in ("httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.WARNING)

_HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.!#$%&'*+^`|~-]+$")]


class _Access(Parameters):
    headers: dict[_HeaderName, TextOrSecret] = Field(default_factory=dict)
    username: Text = ""
    password: TextOrSecret = ""


class _Request(_Access):
    url: Text
    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] | None,
        BeforeValidator(lambda method: str(method).upper()),
    ] = None
    body: str | None = None
    json_body: Any = Field(None, alias="json")
    timeout: float = Field(30, gt=0, allow_inf_nan=False)


class _Download(_Access):
    fileurls: Texts = Field(min_length=1)
    destpath: Text = "."
    workersnum: int = 0


async def request(parameter: object, _: StepContext, credentials: Credentials) -> StepResult:
    given = _Request.read(parameter)
    url, headers = await _prepare(given.url, given, credentials)
    body = given.body
    if given.json_body is not None:
        if body is not None:
            raise StepError("bad parameter: give body or json, not both")
        body = json.dumps(given.json_body, ensure_ascii=False, default=float)
        headers.setdefault("Content-Type", "application/json")
    method = given.method or ("GET" if body is None else "POST")
    output = Output(credentials.passwords)
    try:
        async with (
            await in_thread(_client, None) as client,
            asyncio.timeout(given.timeout),
            _exchange(client, method, url, headers, body) as response,
        ):
            async for text in response.aiter_text():
                output.add(text.encode())
    except TimeoutError:
        raise StepError(f"{_origin(url)} gave no whole reply within {given.timeout:g} s") from None
    _require_success(response, output.text())
    return StepResult(output.text())


async def download(parameter: object, context: StepContext, credentials: Credentials) -> StepResult:
    given = _Download.read(parameter)
    is_folder = await in_thread(_is_folder, context.host, given.destpath) or len(given.fileurls) > 1
    slots = asyncio.Semaphore(given.workersnum if given.workersnum > 0 else _MOST_WORKERS)
    taken: set[str] = set()
    lines: dict[int, str] = {}
    failures: list[str] = []

    async def save(text: str) -> str:
        url, headers = await _prepare(text, given, credentials)
        headers.setdefault("Accept-Encoding", "identity")
        async with _exchange(client, "GET", url, headers, None) as response:
            _require_success(response)
            name = str(Path(given.destpath, _file_name(response))) if is_folder else given.destpath
            if name in taken:
                raise StepError(f'another of the URLs is also saved as "{name}"')
            taken.add(name)
            async with entered(files.writing(context.host, name)) as file:
                async for chunk in response.aiter_raw(1024 * 1024):
                    await in_thread(file.write, chunk)
        return f"Downloaded {name} ({response.num_bytes_downloaded} bytes)"

    async def attempt(number: int, text: str) -> None:
        try:
            async with slots:
                lines[number] = await save(text)
        except StepError as error:
            lines[number] = f"URL {number} failed: {error}"
            failures.append(lines[number])

    async with await in_thread(_client, _SILENCE) as client, asyncio.TaskGroup() as group:
        for number, text in enumerate(given.fileurls, 1):
            group.create_task(attempt(number, text))
    output = "\n".join(line for _, line in sorted(lines.items()))
    if failures:
        more = f" (and {len(failures) - 1} more)" if failures[1:] else ""
        raise StepError(failures[0] + more, output=output)
    return StepResult(output)


def _is_folder(host: Host, name: str) -> bool:
    _, path = files.locate(host, name)
    return name.endswith("/") or path.is_dir()


def _file_name(response: httpx2.Response) -> str:
    """The name that the server suggests, or else the URL's. It never picks the directory."""
    suggestion = Message()
    suggestion["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    path = suggestion.get_filename() or response.url.path
    name = PurePosixPath(path.replace("\\", "/")).name
    if not name or name.startswith(".") or not name.isprintable():
        raise StepError("the reply has no usable file name: give one as destpath")
    return name


def _client(timeout: float | None) -> httpx2.AsyncClient:
    """A client that takes no proxy and no .netrc from the node's environment. Blocks."""
    return httpx2.AsyncClient(
        verify=tls_context(),
        trust_env=False,
        timeout=timeout,
        limits=httpx2.Limits(max_connections=None),
        headers={"User-Agent": "pgtick"},
    )


async def _prepare(
    text: str, given: _Access, credentials: Credentials
) -> tuple[httpx2.URL, httpx2.Headers]:
    """Check a URL, and make the headers for it. Credentials in the URL move to a header."""
    url = _parse_url(text)
    to = (url.host, url.port or (443 if url.scheme == "https" else 80))
    username, password = given.username or url.username, given.password or url.password
    confidential = any(is_sensitive(k) or isinstance(v, dict) for k, v in given.headers.items())
    if confidential or username or password or passwords(f"?{url.query.decode()}"):
        require_private(url.host, encrypted=url.scheme == "https")
    headers = httpx2.Headers(encoding="utf-8")
    for name, written in given.headers.items():
        value = await credentials.reveal(written, to)
        if name.lower() in _OWN_HEADERS:
            raise StepError(f"bad parameter: the header {name} cannot be set")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise StepError(f"the header {name} holds a line break or control character")
        headers[name] = value.strip()
    if username or password:
        pair = f"{username}:{await credentials.reveal(password, to)}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        credentials.hide(headers["Authorization"])
    return url.copy_with(userinfo=b""), headers


def _parse_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536:
            return url
    except (httpx2.InvalidURL, UnicodeError):
        pass  # Its message may quote part of a password.
    raise StepError("the URL is malformed: write http://host/path or https://host/path")


@asynccontextmanager
async def _exchange(
    client: httpx2.AsyncClient,
    method: str,
    url: httpx2.URL,
    headers: httpx2.Headers,
    body: str | None,
) -> AsyncIterator[httpx2.Response]:
    """Send a request and give the last reply, unread.

    Redirects are followed here because the library would take custom headers and bodies, which
    may be credentials, along to another host, and would turn a POST into a GET unseen.
    """
    try:
        for _ in range(_MOST_REDIRECTS + 1):
            outgoing = client.build_request(method, url, headers=headers, content=body)
            async with aclosing(await client.send(outgoing, stream=True)) as response:
                if response.next_request is None:
                    yield response
                    return
            target = _parse_url(str(response.next_request.url))
            moved = f"{_origin(url)} redirects ({response.status_code}) to {_origin(target)}"
            same_origin = _origin(target) == _origin(url)
            repeatable = same_origin and response.status_code in (307, 308)
            if url.scheme == "https" and target.scheme != "https":
                raise StepError(f"{moved}, which is not encrypted")
            if response.status_code == httpx2.codes.SEE_OTHER:
                method, body = response.next_request.method, None
            elif not repeatable and (body is not None or method not in ("GET", "HEAD")):
                raise StepError(f"{moved}, where the {method} is not repeated: use the final URL")
            if not same_origin:
                kept = [
                    (k, v) for k, v in headers.items() if (k, v) == ("accept-encoding", "identity")
                ]
                headers = httpx2.Headers(kept)
            url = target
    except httpx2.HTTPError as error:
        reason = str(error) or type(error).__name__
        raise StepError(f"the request to {_origin(url)} failed: {reason}") from None
    raise StepError(f"more than {_MOST_REDIRECTS} redirects, the last to {_origin(url)}")


def _require_success(response: httpx2.Response, output: str = "") -> None:
    if not response.is_success:
        status = f"{response.status_code} {response.reason_phrase}".strip()
        raise StepError(f"{_origin(response.url)} answered {status}", output=output)


def _origin(url: httpx2.URL) -> str:
    """All that messages show of a URL: a webhook's path is its password."""
    return f"{url.scheme}://{url.netloc.decode()}"
