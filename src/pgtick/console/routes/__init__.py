"""The JSON API, and the pages that are drawn from it."""

from typing import Annotated

from fastapi import Path, Query

_BIGINT = 2**63 - 1

Id = Annotated[int, Path(ge=0, le=_BIGINT)]
OptionalId = Annotated[int | None, Query(ge=0, le=_BIGINT)]
Limit = Annotated[int, Query(ge=1, le=200)]
PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]
Search = Annotated[str, Query(max_length=200)]
