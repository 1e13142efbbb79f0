"""Limits on spending, and prices, as `hive.toml` and `identity.md` write them."""

import fnmatch
from collections.abc import Mapping
from typing import NamedTuple

from hive_harness.base.errors import nearest
from hive_harness.base.text import normal_key

_MEASURES = ("usd", "tokens", "turns")
_PER_DAY = "_per_day"
_KEYS = [measure + period for period in ("", _PER_DAY) for measure in _MEASURES]
_MILLION = 1_000_000


class Limit(NamedTuple):
    measure: str
    per_day: bool
    amount: float

    @property
    def key(self) -> str:
        return f"budget.{self.measure}{_PER_DAY * self.per_day}"


class Price(NamedTuple):
    """Dollars for a million tokens."""

    pattern: str
    input: float
    cached: float
    output: float

    def of(self, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        fresh = input_tokens - cached_tokens
        return (fresh * self.input + cached_tokens * self.cached + output_tokens * self.output) / _MILLION


def _amounts(name: str, table: object, keys: list[str]) -> dict[str, float]:
    if not isinstance(table, Mapping):
        raise ValueError(f"`{name}` must hold keys, such as `{name}.{keys[0]}`")
    amounts = {}
    for written, value in table.items():
        key = normal_key(written)
        # An error, not a warning: a mistyped limit must not mean none.
        if key not in keys:
            raise ValueError(f"`{name}` has no key `{written}`; did you mean `{nearest(key, keys, 1)[0]}`?")
        if isinstance(value, bool) or not isinstance(value, int | float | None) or not 0 <= (value or 0) < 1e15:
            raise ValueError(f"`{name}.{key}` must be a number, 0 or more, not {value!r:.40}")
        if value is not None:
            amounts[key] = float(value)
    return amounts


def read_budget(table: object) -> tuple[Limit, ...]:
    """Raises ValueError."""
    amounts = _amounts("budget", table, _KEYS)
    return tuple(Limit(key.removesuffix(_PER_DAY), key.endswith(_PER_DAY), amount) for key, amount in amounts.items())


def read_prices(table: object) -> tuple[Price, ...]:
    """Raises ValueError."""
    example = 'write "MODEL" = { input = 1.25, output = 10 }, with the name in quotes'
    if not isinstance(table, Mapping):
        raise ValueError(f"`prices` is a table; under [prices], {example}")
    prices = []
    for pattern, entry in table.items():
        if not isinstance(entry, Mapping) or any(isinstance(value, Mapping) for value in entry.values()):
            raise ValueError(f"the price of `{pattern}` cannot be read; {example}")
        amounts = _amounts(f"prices.{pattern}", entry, ["input", "cached", "output"])
        if not {"input", "output"} <= amounts.keys():
            raise ValueError(f"the price of `{pattern}` needs both `input` and `output`; {example}")
        prices.append(
            Price(pattern.lower(), amounts["input"], amounts.get("cached", amounts["input"]), amounts["output"])
        )
    return tuple(prices)


def price_for(prices: tuple[Price, ...], *names: str | None) -> Price | None:
    """The last entry that matches the first name that any does."""
    matches = (
        price for name in names if name for price in prices[::-1] if fnmatch.fnmatchcase(name.lower(), price.pattern)
    )
    return next(matches, None)
