"""A count with its noun."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 round" or "1,200 rounds". The plural is needed only where it is not the noun and an s."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
