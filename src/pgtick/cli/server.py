"""A throwaway PostgreSQL server, for the demo, the tests and the benchmarks."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from psycopg.conninfo import make_conninfo

from pgtick.errors import UserError

HOST = "127.0.0.1"
SUPERUSER = "postgres"
OLDEST_MAJOR = 14

StopMode = Literal["smart", "fast", "immediate"]

_DEFAULTS = {"listen_addresses": HOST, "unix_socket_directories": "", "timezone": "UTC"}

# Where packages keep the server's programs off PATH: Debian, Red Hat, Homebrew.
_PACKAGE_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)

# Blocks until our end of its input closes, so it cleans up even if this process is killed.
_JANITOR = 'read -r _; "$1" stop --mode=immediate --pgdata="$2/data"; rm -rf "$2"'


class ServerError(UserError):
    """The server could not be found, created, started or stopped."""


def find_binaries() -> Path:
    """The folder of PostgreSQL's server programs: PGTICK_PG_BIN, else the first usable one."""
    chosen = os.environ.get("PGTICK_PG_BIN")
    for folder in [Path(chosen).absolute()] if chosen else _likely_folders():
        if major_version(folder) >= OLDEST_MAJOR:
            return folder
    wanted = f"PostgreSQL server, version {OLDEST_MAJOR} or later"
    if chosen:
        raise ServerError(f"PGTICK_PG_BIN is {chosen}, which holds no {wanted}")
    raise ServerError(f"found no {wanted}: install one, or set PGTICK_PG_BIN to its bin folder")


def _likely_folders() -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    if (pg_config := shutil.which("pg_config")) and (folder := _output(pg_config, "--bindir")):
        yield Path(folder)
    packaged = [folder for pattern in _PACKAGE_FOLDERS for folder in Path("/").glob(pattern)]
    yield from sorted(packaged, key=major_version, reverse=True)


def major_version(binaries: Path) -> int:
    """The major version of the server in a folder; 0 if there is none (client packages)."""
    words = _output(binaries / "postgres", "--version").split()  # postgres (PostgreSQL) 18beta1
    version = words[2] if len(words) > 2 else ""
    return int(version[:2]) if version[:2].isdigit() else 0


def _output(program: str | Path, option: str) -> str:
    try:
        return subprocess.run([program, option], capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def free_port() -> int:
    """A free loopback port, below the range for outgoing connections.

    Inside that range a client could take the port while its server restarts.
    """
    for _ in range(100):
        port = 15000 + secrets.randbelow(17000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise ServerError(f"found no free port on {HOST}")


def _unprivileged_account() -> pwd.struct_passwd | None:
    """Whom to run as, if not ourselves: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise ServerError("PostgreSQL cannot run as root, and there is no postgres or nobody account")


class Server:
    """A new cluster in a private folder, on loopback. `with` starts it, then removes it.

    Every login needs a password unless `trust` is set. `settings` are server parameters;
    changes to that attribute apply from the next start.
    """

    def __init__(self, settings: Mapping[str, object] | None = None, *, trust: bool = False):
        self.binaries = find_binaries()
        self.port = free_port()
        self.password = None if trust else secrets.token_hex(16)
        self.settings: dict[str, object] = {**_DEFAULTS, **(settings or {})}
        self._account = _unprivileged_account()
        # Root's own temporary folder may be closed to the server's account.
        self.folder = Path(tempfile.mkdtemp(prefix="pgtick-", dir=self._account and "/tmp"))
        self.data = self.folder / "data"
        self.log_file = self.folder / "server.log"
        self._hand_over(self.folder)
        self._janitor = self.spawn(
            ["/bin/sh", "-c", _JANITOR, "janitor", self.binaries / "pg_ctl", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def dsn(self, dbname: str = "postgres", user: str = SUPERUSER, **options: Any) -> str:
        """A connection string. `options` add or replace libpq keywords."""
        address: dict[str, Any] = {"host": HOST, "port": self.port, "password": self.password}
        return make_conninfo(dbname=dbname, user=user, **(address | options))

    @property
    def url(self) -> str:
        """The superuser's connection URL, with its password."""
        login = f"{SUPERUSER}:{self.password}" if self.password else SUPERUSER
        return f"postgresql://{login}@{HOST}:{self.port}/postgres"

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def start(self) -> None:
        """Start the server, creating its cluster the first time, and wait until it is ready."""
        if not self.data.exists():
            self.create_cluster()
        self.write_settings()
        try:
            self.run("pg_ctl", "start", "--pgdata", self.data, "--log", self.log_file)
        except ServerError as error:
            reason = "\n".join(self.log.splitlines()[-5:]) or error
            raise ServerError(f"PostgreSQL did not start: {reason}") from None

    def stop(self, mode: StopMode = "fast") -> None:
        """Stop the server and keep its data. `immediate` is a crash."""
        self.run("pg_ctl", "stop", "--pgdata", self.data, "--mode", mode)

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def close(self) -> None:
        """Stop the server, if it runs, and remove all that it wrote."""
        if self._janitor.returncode is None:
            self._janitor.communicate(b"\n")

    def create_cluster(self) -> None:
        options = ["--username", SUPERUSER, "--encoding=UTF8", "--locale=C", "--no-sync"]
        if self.password is None:
            self.run("initdb", *options, "--auth=trust", self.data)
            return
        secret = self.write("password", self.password)
        self.run("initdb", *options, "--auth=scram-sha-256", "--pwfile", secret, self.data)
        secret.unlink()

    def write_settings(self) -> None:
        settings = {**self.settings, "port": self.port}
        lines = [f"{name} = {_quote(value)}\n" for name, value in settings.items()]
        self.write("data/postgresql.conf", "".join(lines))

    def write(self, name: str, text: str) -> Path:
        """Write a file in the server's folder that only the server's account can read."""
        path = self.folder / name
        # The folder is not root's, so root follows no link that it finds there.
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with os.fdopen(os.open(path, flags, 0o600), "w", encoding="utf-8") as file:
            file.write(text)
        self._hand_over(path)
        return path

    def run(self, program: str | Path, *args: str | Path) -> None:
        """Run one of PostgreSQL's programs, or one given by its full path, to its end."""
        command = [self.binaries / program, *args]
        with self.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            try:
                _, errors = process.communicate()
            finally:
                process.wait()  # Also on Ctrl-C: it must not write while the folder is removed.
        if process.returncode != 0:
            raise ServerError(f"{program} failed: {errors.decode(errors='replace').strip()}")

    def spawn(self, command: list[str | Path], **streams: Any) -> subprocess.Popen[bytes]:
        """Start a program as the server's account, out of reach of the terminal's Ctrl-C."""
        options = {"stdin": subprocess.DEVNULL, **streams}
        if account := self._account:
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        # The caller's PG* variables and secrets are not meant for this server.
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        return subprocess.Popen(
            command, cwd=self.folder, env=env, start_new_session=True, **options
        )

    def _hand_over(self, path: Path) -> None:
        if self._account:
            os.lchown(path, self._account.pw_uid, self._account.pw_gid)


def _quote(value: object) -> str:
    text = str(value).replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
    return f"'{text}'"
