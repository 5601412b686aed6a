"""What was measured, what it must reach, and the table of both."""

import operator
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Column, Table

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    comparison: str
    bound: float


@dataclass(frozen=True)
class Figure:
    """`ratio` is a target for the value over its reference; `limit` is one for the value itself.

    A value of None means that the measurement failed.
    """

    name: str
    value: float | None
    unit: str = ""
    reference: tuple[str, float] | None = None
    ratio: Target | None = None
    limit: Target | None = None

    @property
    def times(self):
        return self.value / self.reference[1] if self.reference and self.reference[1] else None

    @property
    def met(self):
        """None if there is no target."""
        actual, target = (self.times, self.ratio) if self.ratio else (self.value, self.limit)
        if actual is None:
            return False
        return target and _COMPARISONS[target.comparison](actual, target.bound)

    @property
    def wanted(self):
        if self.ratio:
            return f"{self.ratio.comparison} {number(self.ratio.bound)}x"
        if self.limit:
            return f"{self.limit.comparison} {number(self.limit.bound)} {self.unit}".rstrip()
        return None

    def as_json(self):
        against, reference = self.reference or (None, None)
        return {
            "figure": self.name,
            "value": self.value,
            "unit": self.unit,
            "against": against,
            "reference": reference,
            "ratio": self.times,
            "target": self.wanted,
            "met": self.met,
        }


def at_least(bound):
    return Target(">=", bound)


def at_most(bound):
    return Target("<=", bound)


def below(bound):
    return Target("<", bound)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(results, setting):
    table = Table(
        "Scenario",
        "Figure",
        Column("Measured", justify="right"),
        Column("Reference", justify="right"),
        Column("Ratio", justify="right"),
        "Target",
        "Met",
        box=box.MARKDOWN,
    )
    for scenario, figures in results.items():
        for index, figure in enumerate(figures):
            table.add_row(
                "" if index else scenario,
                figure.name,
                "" if figure.value is None else f"{number(figure.value)} {figure.unit}",
                figure.reference and f"{figure.reference[0]}: {number(figure.reference[1])}",
                "" if figure.times is None else f"{number(figure.times)}x",
                figure.wanted,
                {True: "yes", False: "NO", None: ""}[figure.met],
            )
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 300
    console.print(table)
    console.print(", ".join(f"{name}: {value}" for name, value in setting.items()))
    if setting["scale"] != 1:
        console.print("The targets are set for scale 1, and say little at another.")
