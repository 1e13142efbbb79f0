"""The providers that stand in for an agent's own, as `hive.toml` and `identity.md` write them."""

from collections.abc import Mapping
from typing import NamedTuple

from hive_harness.base.errors import hint
from hive_harness.base.text import normal_key, well_formed
from hive_harness.base.toml import SettingError

_MOST = 10
_SHAPE = "`fallback` must list providers, each as a name or as a table with `provider` and, if you like, `model`"


class Fallback(NamedTuple):
    provider: str
    model: str | None = None
    command: str | None = None


def read_fallbacks(value: object) -> tuple[Fallback, ...]:
    """One entry alone, and names with commas between them, read as a list. Raises SettingError."""
    if isinstance(value, str):
        value = [name for name in value.split(",") if name.strip()]
    entries = value if isinstance(value, list) else [value]
    if len(entries) > _MOST:
        raise SettingError(f"`fallback` has more than {_MOST} entries")
    return tuple(dict.fromkeys(map(_entry, entries)))


def _entry(written: object) -> Fallback:
    table = written if isinstance(written, Mapping) else {"provider": written}
    values = {}
    for key, value in table.items():
        if (name := normal_key(key)) not in Fallback._fields:
            raise SettingError(f"`fallback` has no key `{key!s:.40}`", fix=hint(name, Fallback._fields, cutoff=0))
        if not isinstance(value, str | None) or "\0" in (value or ""):
            raise SettingError(_SHAPE, fix="put the names in quotes")
        values[name] = well_formed(value or "").strip() or None
    if not (provider := values.get("provider")):
        raise SettingError(_SHAPE)
    return Fallback(provider.lower(), values.get("model"), values.get("command"))
