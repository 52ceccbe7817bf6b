"""Printing a benchmark's results as Markdown tables."""


def print_headings(*headings: str) -> None:
    """Start a table."""
    print()
    print_row(*headings)
    print("|" + "---|" * len(headings))


def print_row(*cells: object) -> None:
    """Print one row. A large float is rounded to a whole number."""
    print("|", " | ".join(_format_cell(cell) for cell in cells), "|", flush=True)


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
