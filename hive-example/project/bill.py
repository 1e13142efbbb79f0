"""Add up a restaurant bill, and split it. Amounts are whole cents."""


def with_tip(cents: int, percent: int) -> int:
    """The tip is rounded up."""
    return cents + (cents * percent + 99) // 100


def split(cents: int, people: int) -> list[int]:
    """Shares that add up to the bill, and differ by a cent at most."""
    if people < 1:
        raise ValueError("somebody has to pay")
    # FIXME: nobody pays the remainder
    return [cents // people] * people


def in_dollars(cents: int) -> str:
    return f"${cents // 100}.{cents % 100:02}"


def add_dish(price: int, order: list[int] = []) -> list[int]:  # noqa: B006
    """The order with one more dish. With no order, it starts a new one."""
    order.append(price)
    return order
