"""What a node has to tell the database in its next turn."""

from collections.abc import Callable
from typing import Any

from pgtick.engine.run import Json, Run


class Outbox:
    def __init__(self) -> None:
        self.endings: list[Json] = []
        self.returns: list[Json] = []
        self.on_post: Callable[[], None] = lambda: None

    def __bool__(self) -> bool:
        return bool(self.endings or self.returns)

    def end(self, run: Run, ending: Json) -> None:
        ending["id"], ending["ticket"], ending["command"] = run.id, run.ticket, run.command
        if run.details:
            ending["special"], ending["history"] = run.details["special"], run.policy.history
        self.endings.append(ending)
        self.on_post()

    def hand_back(self, run: Run, facts: Json) -> None:
        self.returns.append(facts | {"id": run.id, "ticket": run.ticket, "command": run.command})
        self.on_post()

    def forget_commits(self) -> None:
        """After a crash or failover a commit may be gone, so its fence is asked instead."""
        self.endings = [ending for ending in self.endings if not ending.get("fenced")]
        self.returns = [facts for facts in self.returns if not facts.get("fenced")]

    def make_plain(self) -> None:
        self.endings, self.returns = plain(self.endings), plain(self.returns)


def plain(value: Any) -> Any:
    """A copy that any database can store: a job's may hold characters that ours cannot."""
    if isinstance(value, str):
        return value.encode("ascii", "backslashreplace").decode().replace("\0", "")
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value
