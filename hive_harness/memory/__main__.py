"""One search, for a process that must not load the model: `python -m hive_harness.memory HOME`, with JSON on stdio."""

import gc
import json
import math
import os
import signal
import sys

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.memory.builtin import Builtin
from hive_harness.memory.projects import Place
from hive_harness.memory.records import Query
from hive_harness.store.layout import Layout
from hive_harness.store.settings import SettingsFile

gc.disable()  # A turn may be waiting, and this process ends in a moment.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
method, fields, place, timeout = json.load(sys.stdin.buffer)
if timeout:  # The caller may be gone by then, and so unable to end this process.
    signal.alarm(math.ceil(timeout) + 1)
warnings: list[str] = []
try:
    settings = SettingsFile(layout := Layout(sys.argv[1]))
    backend = Builtin(layout, Roster(layout, settings), settings.current())
    hits = getattr(backend, method)(Query(*fields), Place(*place), warnings.append)
except (HiveError, OSError) as error:
    sys.exit(cause_of(error))
print(json.dumps({"hits": hits, "warnings": warnings}), flush=True)
os._exit(0)  # Unloading the model would only keep the caller waiting.
