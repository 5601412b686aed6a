import json

import pytest

from support.http import HttpServer
from support.smtp import SmtpServer


@pytest.fixture
def web():
    with HttpServer() as server:
        yield server


@pytest.fixture
def smtp():
    with SmtpServer(password="right") as server:
        server.url = f"mailto://{server.host}:{server.port}?from=pgtick@a.test&to=dba@a.test"
        yield server


@pytest.fixture
def channels():
    """`channels(ops={"webhook": url})` gives the environment of a node with those channels."""
    return lambda **named: {"PGTICK_CHANNELS": json.dumps(named)}
