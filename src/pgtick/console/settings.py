"""What the console is told: where it listens, who signs in, and which servers it shows."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ConsoleSettings(BaseModel):
    """The `[console]` table."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8432, ge=0, le=65_535)
    url: str | None = Field(default=None, pattern=r"^https?://[a-z0-9.:\[\]_-]+/?$")
    sign_in: Literal["link", "role"] = "link"
    query_seconds: float = Field(default=10, gt=0, le=3600)


class ServerSettings(BaseModel):
    """One `[servers.NAME]` table."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    dsn: str = Field(default="", repr=False)
    scheduler: Literal["auto", "pgtick", "pg_cron"] = "auto"
    environment: Literal["development", "staging", "production"] = "development"
    read_only: bool = False

    @property
    def asks_first(self) -> bool:
        """Whether a change needs the database's name typed."""
        return self.environment != "development"
