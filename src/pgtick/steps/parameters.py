"""Checks a step's JSON parameter against the keys that the step takes."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    model_validator,
)

from pgtick.steps.context import StepError
from pgtick.store.redact import is_secret_reference


class Parameters(BaseModel):
    """As in pg_timetable, keys are read in any case, and null stands for the default."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"must be a JSON object (keys: {', '.join(cls._keys())})")
        return {key.lower(): value for key, value in given.items() if value is not None}

    @classmethod
    def _keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def read(cls, parameter: Any) -> Self:
        try:
            return cls.model_validate(parameter)
        except ValidationError as error:
            # Pydantic's own text quotes the input, which may be a password.
            problems = []
            for problem in error.errors()[:5]:
                place = ".".join(map(str, problem["loc"]))
                reason = problem["msg"].removeprefix("Value error, ")
                if problem["type"] == "extra_forbidden":
                    known = f" (keys: {', '.join(cls._keys())})" if "." not in place else ""
                    reason = f"unknown key{known}"
                problems.append(f"{place}: {reason}" if place else reason)
            raise StepError(f"bad parameter: {'; '.join(problems)}") from None


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _text_or_secret(value: Any) -> str | dict[str, str]:
    if is_secret_reference(value):
        return dict(value)
    if type(value) in (str, int):
        return _without_nul(str(value))
    raise ValueError('must be a string or {"secret": "name"}')


Text = Annotated[str, AfterValidator(_without_nul)]
TextOrSecret = Annotated[str | dict[str, str], PlainValidator(_text_or_secret)]
Texts = Annotated[list[Text], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]
"""An array of strings, or one string by itself."""
