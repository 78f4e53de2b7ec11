"""A length of time that someone has set, in words."""

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def plain_number(value: float) -> str:
    """As it would be typed: with all of its digits, and no exponent for a large one."""
    return f"{value:.15g}"


def exact_duration(seconds: float) -> str:
    """In the largest unit that loses nothing, such as "14 days" or "90 s"."""
    for unit, length in _UNITS:
        count, rest = divmod(seconds, length)
        if count and not rest:
            return f"{count:.0f} {unit}{'s' * (count > 1)}"
    return f"{plain_number(seconds)} s"
