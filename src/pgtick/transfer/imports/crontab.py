"""Reads a crontab, as Vixie cron, Debian's cron and cronie do. Each line becomes a program step."""

import hashlib
import io
import os
import pwd
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pgtick.errors import UserError
from pgtick.schedule import syntax
from pgtick.schedule.clock import zone_names
from pgtick.schedule.grammar import Cron, ScheduleError, parse
from pgtick.store.redact import redact_parameter
from pgtick.transfer.imports.source import Found, Source

MAX_BYTES = 2_000_000
MAX_LINE = 10_000
MAX_VARIABLES_BYTES = 10_000  # each job gets a copy

_SETTING = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)[ \t]*=[ \t]*(.*)""")
_ENTRY = re.compile(r"-?(@[^ \t]*|(?:[^ \t]+[ \t]+){0,4}[^ \t]+)[ \t]*(.*)")
_USER = re.compile(r"([A-Za-z_][\w.-]*)[ \t]+([^- \t].*)")
_SURELY_USERS = {"root", "postgres"}
_SIXTH_FIELD = re.compile(
    r"(?i)(?:[*?0-9][-*/,#0-9]*|(?:mon|tue|wed|thu|fri|sat|sun)(?:[-,]\S+)?)\s"
)
_FOR_CRON_ITSELF = ("CRON_TZ", "MAILTO", "MAILFROM", "RANDOM_DELAY")
_NOT_THE_PROGRAM = {"cd", "test", "[", ".", "source", "export", "command", "sleep", "set"}


@dataclass(frozen=True)
class _Line:
    number: int
    schedule: str
    rest: str
    variables: dict[str, str]


class Crontab(Source):
    kind = "crontab"
    name_is_taken = (
        'it was imported with other variables, as "{name}": edit that job, or rename it to get both'
    )

    def __init__(
        self, file: BinaryIO, *, system: bool | None, timezone: str, owner: str, node: str | None
    ) -> None:
        """`system` is whether lines have a user column; with None, they are looked at."""
        super().__init__()
        self.timezone = timezone
        self._lines = list(_lines(_text(file)))
        self._system = _has_user_column(self._lines) if system is None else system
        self._options = {"owner_name": owner, "node": node, "overlap": "allow"}

    def read(self) -> list[Found]:
        if any(line.variables.get("MAILTO") for line in self._lines):
            self.notes.append("MAILTO is not followed: output goes to history, failures to alerts.")
        if any("TZ" in line.variables and "CRON_TZ" not in line.variables for line in self._lines):
            self.notes.append(
                "TZ only reaches the programs. CRON_TZ or --timezone moves schedules."
            )
        seen: Counter[str] = Counter()
        return [self._job(line, seen) for line in self._lines]

    def _job(self, line: _Line, seen: Counter[str]) -> Found:
        column = _USER.fullmatch(line.rest) if self._system else None
        user, text = column.groups() if column else (None, line.rest)
        command, stdin = _split_at_percent(text)
        variables = line.variables
        zone = variables.get("CRON_TZ") or self.timezone

        # A line is known again by what it says, wherever it then stands in the file.
        identity = repr((line.schedule, user, text, variables.get("CRON_TZ"), self._options))
        seen[identity] += 1
        identity += f" {seen[identity]}"
        name = f"{_program_name(command)}-{_digest(identity)[:8]}"
        # Under other variables it may be another file's job, or this one edited. It then has a
        # new key and a name that is taken, so the plan neither drops nor doubles it unseen.
        env = {k: v for k, v in variables.items() if k not in _FOR_CRON_ITSELF}
        key = _digest(f"{identity} {sorted(env.items())}")

        parameters: dict[str, Any] = {"args": ["-c", command], "cwd": variables.get("HOME") or "~"}
        if env:
            parameters["env"] = env
        if stdin:
            parameters["stdin"] = stdin
        shell = variables.get("SHELL") or "/bin/sh"
        job = Found(key, f"line {line.number}", dict(self._options))
        job.definition |= {
            "name": name,
            "schedule": line.schedule,
            "timezone": zone,
            "steps": [{"kind": "program", "command": shell, "parameters": parameters}],
        }
        if delay := re.fullmatch("[0-9]{1,4}", variables.get("RANDOM_DELAY", "")):
            job.definition["jitter"] = f"{delay[0]} minutes"

        job.refusal = _problem(line, command)
        if self._system and not column:
            job.refusal = job.refusal or "it needs a user and a command after the schedule"
        if user:
            job.notes.append(f"runs under the node's account, not as {user}")
        if stdin is not None:
            job.notes.append(
                r"its command ends at a %, and the rest is input; \% is a percent sign"
            )
        if line.schedule in syntax.REBOOT:
            what = "its node" if self._options["node"] else "the database server"
            job.notes.append(f"runs when {what} starts, not when the machine does")
        return job


def host_zone() -> str:
    """The zone in which this machine's cron reads its files."""
    link = str(Path("/etc/localtime").resolve()).partition("zoneinfo/")[2]
    for name in (os.environ.get("TZ", "").lstrip(":"), link):
        if name in zone_names():
            return name
    raise UserError("cannot tell this machine's time zone: give cron's with --timezone")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _text(file: BinaryIO) -> str:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"the crontab is larger than {MAX_BYTES:,} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"line {number} of the crontab is not UTF-8: save it as that") from None


def _lines(text: str) -> Iterator[_Line]:
    variables: dict[str, str] = {}
    for number, raw in enumerate(io.StringIO(text, newline=None), 1):
        line = raw.strip(" \t\n")
        if "\0" in line:
            raise UserError(f"line {number} of the crontab has a zero byte: save it as UTF-8")
        if len(line) > MAX_LINE:
            raise UserError(f"line {number} of the crontab is longer than {MAX_LINE:,} characters")
        if not line.strip() or line.startswith("#"):
            continue
        if setting := _SETTING.fullmatch(line):
            variables = variables | {_unquoted(setting[1]): _unquoted(setting[2])}
            if sum(len(k) + len(v) for k, v in variables.items()) > MAX_VARIABLES_BYTES:
                raise UserError(
                    f"by line {number}, the variables exceed {MAX_VARIABLES_BYTES:,} characters"
                )
        elif entry := _ENTRY.fullmatch(line):
            yield _Line(number, re.sub("[ \t]+", " ", entry[1]), entry[2], variables)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _has_user_column(lines: list[_Line]) -> bool:
    """Accounts such as `backup` and `mail` may be programs too, so only two are sure signs."""
    entries = [line for line in lines if not _problem(line, line.rest)]
    words = [column[1] if (column := _USER.fullmatch(line.rest)) else "" for line in entries]
    if all(words) and _SURELY_USERS & set(words):
        return True
    accounts = {account.pw_name for account in pwd.getpwall()}
    doubtful = _SURELY_USERS | {word for word in accounts & set(words) if not shutil.which(word)}
    for line, word in zip(entries, words, strict=True):
        if word in doubtful:
            raise UserError(
                f'"{word}" on line {line.number} could be a user or a command: '
                "pass --system if lines have a user column, else --no-system"
            )
    return False


def _split_at_percent(text: str) -> tuple[str, str | None]:
    """The command, and its input: each bare % is a line break."""
    marked = re.sub(r"\\.|%", lambda found: {"%": "\n", r"\%": "%"}.get(found[0], found[0]), text)
    command, percent, stdin = marked.partition("\n")
    if not percent:
        return command, None
    return command, stdin and stdin.removesuffix("\n") + "\n"


def _problem(line: _Line, command: str) -> str | None:
    try:
        schedule = parse(line.schedule)
    except ScheduleError as error:
        # A line that is no entry at all may hold a password among its first words.
        shown = redact_parameter(line.schedule)
        if shown != line.schedule or "=" in shown:
            return "it is neither NAME=value nor a schedule and a command"
        return f"{error.message}. {error.hint}"
    if not isinstance(schedule, Cron) and line.schedule.lower() not in syntax.REBOOT:
        return f'cron has no schedule "{line.schedule}"'
    if not command.strip():
        return "it has no command"
    if _SIXTH_FIELD.match(line.rest):
        return "it has a sixth field, which cron would take for the command"
    return None


def _program_name(command: str) -> str:
    """The first program that it runs. Never an argument or a variable, which may be secret."""
    plain = re.sub(r"""(["']).*?\1|\\.""", "=", command)
    for part in re.split(r"&&|\|\||;", plain):
        words = [word for word in part.strip("({ \t").split() if "=" not in word]
        if words and words[0] not in _NOT_THE_PROGRAM:
            name = words[0].rpartition("/")[2]
            return name if re.fullmatch(r"\w[\w.-]{0,59}", name) else "command"
    return "command"
