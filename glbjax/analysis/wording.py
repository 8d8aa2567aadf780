"""Small pieces of the sentences that figures, reports and commands share."""


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 seed" or "1,024 seeds"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
