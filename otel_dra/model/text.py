"""Text from tenants and other programs, made safe to show."""

from __future__ import annotations


def printable_text(text: str) -> str:
    """Spells out control characters, so that text can neither forge a line nor steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
