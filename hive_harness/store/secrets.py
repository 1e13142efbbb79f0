"""The secrets of one hive: which values those are, and what was masked so that git would not get them.

All of it is in `run/secrets/`. The supervisor's environment is not that of the user's shell, so each process adds the
fingerprints of the values that it has to `known`. Every other file there is one text as it was before it was masked.
"""

import contextlib
import json
import os
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from hive_harness.base.files import dump_json, list_names, read_cache, read_own, stamp_of, write_atomic
from hive_harness.base.secrets import Fingerprint, Masker, fingerprints, is_secret
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.layout import Layout

REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")
"""`${VAR}` in a setting. With a second dollar sign it is literal."""


class Secrets:
    def __init__(
        self,
        layout: Layout,
        settings: Callable[[], Iterable[tuple[str, str]]] = tuple,
        tokens: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`settings` gives the name and the text of each setting that may refer to variables. `tokens` are secrets."""
        self._settings, self._tokens, self._folder = settings, tokens, layout.run / "secrets"
        self._path = str(self._folder / "known")
        self._known: set[Fingerprint] = set()
        self._in_file: set[Fingerprint] = set()
        self._masker, self._stamp = Masker(), ""
        self.is_stale = True
        """Set it when the settings may have changed. They are read only once a text is to be masked."""

    def masker(self, variables: Mapping[str, str] | None = None) -> Masker:
        """`variables` are an agent's own, whether or not they come from a `${VAR}`."""
        if self.is_stale:
            self.learn()
        self._read()
        own = [value for name, value in (variables or {}).items() if is_secret(value, name)]
        return Masker(own, self._known) if own else self._masker

    def mask(self, text: str) -> str:
        return self.masker()(text)

    def learn(self, *tokens: str) -> None:
        """Tell all processes of the secrets in this one's environment. One that was rotated since stays known."""
        self.is_stale, found = False, set()
        for setting, text in self._settings():
            for literal, name in REFERENCE.findall(text):
                if not literal and is_secret(value := os.environ.get(name, "").strip(), name, setting):
                    found |= fingerprints(value)
        for token in map(str.strip, (*tokens, *self._tokens())):
            found |= fingerprints(token) if is_secret(token, "token") else set()
        self._read()
        if new := found - self._in_file:
            self._use(self._known | new)
            with contextlib.suppress(OSError):  # On a full disk nothing is stored, so nothing is to be masked.
                self._folder.mkdir(mode=0o700, exist_ok=True)
                with open(self._path, "a") as file:
                    file.write("\n" + "\n".join(map(json.dumps, new)))

    def _read(self) -> None:
        if (stamp := stamp_of(self._path)) != self._stamp:
            known = set()
            for line in read_own(self._path).splitlines():
                with contextlib.suppress(ValueError, TypeError):  # A line that a crash has torn.
                    known.add(Fingerprint(*json.loads(line)))
            self._use(self._known | known)
            self._in_file, self._stamp = known, stamp

    def _use(self, known: set[Fingerprint]) -> None:
        self._known, self._masker = known, Masker(known=known)

    def hide(self, text: str, what: str, file: str) -> str:
        """Mask a text that is about to be stored in `file`. `what` names it in the alert."""
        if (masked := self.mask(text)) != text:
            self.keep(str(time.time_ns()), what, file, text, masked)
        return masked

    def keep(self, key: str, what: str, file: str, original: object, masked: object) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        record = {"what": what, "file": file, "original": original, "masked": masked}
        write_atomic(self._folder / f"{key}.json", dump_json(record))

    def restored(self, key: str, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A record as it was before it was masked, if that is still kept. A field that was edited since stays so."""
        try:
            record = read_cache(self._folder / f"{key}.json")
            same = {name for name, value in record["masked"].items() if stored.get(name) == value}
            return {**stored, **{name: value for name, value in record["original"].items() if name in same}}
        except (TypeError, KeyError, AttributeError):
            return dict(stored)

    def alerts(self) -> Iterator[Alert]:
        names = [name for name in list_names(self._folder) if name.endswith(".json")]
        for path in (self._folder / name for name in names[-MOST_OF_A_KIND:]):
            with contextlib.suppress(TypeError, KeyError):
                record = read_cache(path)
                text = f"{record['what']} held a secret, which is masked in {record['file']}; the original is {path}"
                yield Alert("secret", text, f"once that is not needed: rm {shlex.quote(str(path))}", file=str(path))
