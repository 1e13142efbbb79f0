"""`runs_on`: the Ray resources that an agent's turn, or its check, takes up on a node."""

import re
from collections.abc import Mapping

from hive_harness.base.errors import hint
from hive_harness.base.text import one_line
from hive_harness.base.toml import SettingError

Resources = tuple[tuple[str, float], ...]
"""With none, the work stays on the hive's own machine, outside Ray."""

_WORDS: dict[str, Resources] = {"cluster": (("CPU", 1),), "home": ()}
_BUILT_IN = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}
_NAME = re.compile(r"[A-Za-z0-9][\w.:/-]{0,99}", re.ASCII)
# Ray counts in ten-thousandths.
_LEAST, _MOST = 0.0001, 1e15
_SHAPE = "must be `cluster`, `home`, or Ray resources such as {CPU: 2, GPU: 1}"


def read_resources(value: object) -> Resources:
    """Also from text, as a flag gives it: `CPU=2,GPU=1`. Raises SettingError."""
    if isinstance(value, str) and (word := value.strip().lower()) in {*_WORDS, ""}:
        return _WORDS[word or "home"]
    if isinstance(value, str):
        pairs = [re.split(r"=|:\s", entry, maxsplit=1) for entry in value.strip(" {}").split(",") if entry.strip()]
    else:
        pairs = [list(pair) for pair in value.items()] if isinstance(value, Mapping) else []
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise SettingError(_SHAPE, fix=hint(value, _WORDS) if isinstance(value, str) else "")
    amounts = {"CPU": 1.0} | dict(_entry(str(name).strip(), str(amount)) for name, amount in pairs)
    return tuple(sorted(amounts.items()))


def _entry(name: str, written: str) -> tuple[str, float]:
    if not _NAME.fullmatch(name) or name in ("bundle", "object_store_memory"):
        raise SettingError(f"has `{one_line(name, 60)}`, which cannot name a Ray resource")
    try:
        amount = float(written)
    except ValueError:
        amount = 0
    if not _LEAST <= amount < _MOST or (amount > 1 and not amount.is_integer()):
        raise SettingError(f"needs a whole number or a fraction of 1 for `{name}`, not {one_line(written, 40)!r}")
    return _BUILT_IN.get(name.lower(), name), amount


def as_text(resources: Resources) -> str:
    """The reverse of `read_resources`."""
    words = (word for word, meaning in _WORDS.items() if meaning == resources)
    return next(words, ",".join(f"{name}={amount:.15g}" for name, amount in resources))
