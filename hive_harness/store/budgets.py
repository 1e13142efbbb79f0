"""Limits on spending, and prices, as `hive.toml` and `identity.md` write them."""

import fnmatch
from typing import NamedTuple

from hive_harness.base.errors import hint
from hive_harness.base.text import normal_key
from hive_harness.base.toml import SettingError, Validator, validated

_MEASURES = ("usd", "tokens", "turns")
_PER_DAY = "_per_day"
LIMIT_KEYS = [measure + period for period in ("", _PER_DAY) for measure in _MEASURES]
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


def _amounts(name: str, table: object, keys: list[str], validate: Validator) -> dict[str, float]:
    amounts = {}
    for written, value in validate(
        table, dict, SettingError(f"`{name}` must hold keys, such as `{name}.{keys[0]}`")
    ).items():
        # An error, not a warning: a mistyped limit must not mean none.
        if (key := normal_key(written)) not in keys:
            raise SettingError(f"`{name}` has no key `{written}`", fix=hint(key, keys, cutoff=0))
        if value is not None:
            error = SettingError(f"`{name}.{key}` must be a number, 0 or more, not {value!r:.40}")
            amounts[key] = float(validate(value, float, error, ge=0, lt=1e15))
    return amounts


def read_budget(table: object, validate: Validator = validated) -> tuple[Limit, ...]:
    """Raises SettingError."""
    amounts = _amounts("budget", table, LIMIT_KEYS, validate)
    return tuple(Limit(key.removesuffix(_PER_DAY), key.endswith(_PER_DAY), amount) for key, amount in amounts.items())


def read_prices(table: object, validate: Validator = validated) -> tuple[Price, ...]:
    """Raises SettingError."""
    fix = 'under [prices], write "MODEL" = { input = 1.25, output = 10 }, with the name in quotes'
    prices = []
    for pattern, entry in validate(table, dict, SettingError("`prices` must be a table", fix=fix)).items():
        # A name with a dot and no quotes gives a table within the table.
        if not isinstance(entry, dict) or any(isinstance(value, dict) for value in entry.values()):
            raise SettingError(f"the price of `{pattern}` cannot be read", fix=fix)
        usd = _amounts(f"prices.{pattern}", entry, ["input", "cached", "output"], validate)
        if not {"input", "output"} <= usd.keys():
            raise SettingError(f"the price of `{pattern}` needs both `input` and `output`", fix=fix)
        prices.append(Price(pattern.lower(), usd["input"], usd.get("cached", usd["input"]), usd["output"]))
    return tuple(prices)


def price_for(prices: tuple[Price, ...], *names: str | None) -> Price | None:
    """The last entry that matches the first name that any does."""
    matches = (
        price for name in names if name for price in prices[::-1] if fnmatch.fnmatchcase(name.lower(), price.pattern)
    )
    return next(matches, None)
