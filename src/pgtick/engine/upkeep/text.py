"""Keeps users' text from posing as lines of a log or a message."""


def one_line(text: str) -> str:
    """Spell out line breaks, terminal codes and all else that cannot be seen."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
