"""The one way in which the console says no."""


class Refusal(Exception):
    """Shown in place on a page, and as `{"error", "hint", "code"}` by the API."""

    def __init__(
        self,
        status: int,
        message: str,
        hint: str | None = None,
        code: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.hint = hint
        self.code = code
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}
