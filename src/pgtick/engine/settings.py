"""What a node is told when it starts."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

from pgtick.engine.upkeep.settings import UpkeepSettings
from pgtick.steps.context import Host


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    dsn: str = field(default="", repr=False)
    name: str = field(default_factory=socket.gethostname)
    max_running: int = 32
    grace: float = 30
    """Seconds that runs get to finish after SIGTERM."""
    owners: tuple[str, ...] = ()
    """Roles whose jobs it runs although the schema's owner is not a member of them."""
    logins: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For an owner, the login to use: a role's name, or connection keywords such as service=x."""
    default_timeout: float | None = None
    """Seconds allowed to a job that sets no timeout."""
    default_step_timeout: float | None = None
    host: Host = field(default_factory=Host)
    upkeep: UpkeepSettings = field(default_factory=UpkeepSettings)
