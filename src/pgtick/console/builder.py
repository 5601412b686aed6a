"""The schedule builder: a few plain choices, each of which writes five cron fields."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Choice = Literal["minutes", "hourly", "daily", "weekly", "monthly", "cron"]


class Builder(BaseModel):
    model_config = ConfigDict(extra="forbid")

    choice: Choice = "daily"
    every: int = Field(default=15, ge=1, le=59)
    minute: int = Field(default=0, ge=0, le=59)
    hour: int = Field(default=3, ge=0, le=23)
    day: int = Field(default=1, ge=1, le=31)
    weekdays: list[Annotated[int, Field(ge=0, le=6)]] = Field(
        default=[1], description="0 is Sunday"
    )
    text: str = Field(default="", description="For the choice `cron`: any schedule")

    def write(self) -> str:
        weekdays = ",".join(map(str, sorted(set(self.weekdays)))) or "*"
        return {
            "minutes": f"*/{self.every} * * * *" if self.every > 1 else "* * * * *",
            "hourly": f"{self.minute} * * * *",
            "daily": f"{self.minute} {self.hour} * * *",
            "weekly": f"{self.minute} {self.hour} * * {weekdays}",
            "monthly": f"{self.minute} {self.hour} {self.day} * *",
            "cron": self.text,
        }[self.choice]


_SHAPES: dict[Choice, str] = {
    "minutes": r"\*(?:/(?P<every>\d+))? \* \* \* \*",
    "hourly": r"(?P<minute>\d+) \* \* \* \*",
    "daily": r"(?P<minute>\d+) (?P<hour>\d+) \* \* \*",
    "weekly": r"(?P<minute>\d+) (?P<hour>\d+) \* \* (?P<weekdays>[\d,]+)",
    "monthly": r"(?P<minute>\d+) (?P<hour>\d+) (?P<day>\d+) \* \*",
}


def reopen(schedule: str) -> Builder:
    """The choice that writes exactly this text, so that saving an untouched form changes none."""
    for choice, shape in _SHAPES.items():
        if match := re.fullmatch(shape, schedule):
            fields = {
                name: (value or "1").split(",") if name == "weekdays" else value or 1
                for name, value in match.groupdict().items()
            }
            try:
                builder = Builder.model_validate({"choice": choice, "text": schedule, **fields})
            except ValueError:
                break
            if builder.write() == schedule:
                return builder
    return Builder(choice="cron", text=schedule)
