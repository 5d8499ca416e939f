"""Numbers as people read them."""


def rounded(number: float) -> str:
    """The number to a tenth, or to three digits where that is finer."""
    return f"{number:.1f}" if abs(number) >= 10 else f"{number:.3g}"
