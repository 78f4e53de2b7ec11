"""Users' text in CSV files."""


def as_text(label: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label
