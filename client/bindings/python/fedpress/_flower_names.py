"""The names that stand for the places in a list of arrays."""


def positions(count: int) -> list[str]:
    """In a job."""
    return [f"flower.{position:05}" for position in range(count)]


def list_keys(count: int) -> list[str]:
    """In Flower's `ArrayRecord`."""
    return [str(position) for position in range(count)]
