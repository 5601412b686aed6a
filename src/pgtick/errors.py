"""The error that is shown to people as it is, with no traceback."""


class UserError(Exception):
    """Something that the user can put right. The message names the cause in a line or two."""
