"""One search, for a process that must not load the model: `python -m hive_harness.memory HOME`, with JSON on stdio."""

import json
import os
import sys

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.memory import backend_for
from hive_harness.memory.files import NoteFiles
from hive_harness.store.layout import Layout
from hive_harness.store.settings import SettingsFile

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
query, agent_id, limit = json.load(sys.stdin.buffer)
warnings: list[str] = []
try:
    settings = SettingsFile(layout := Layout(sys.argv[1]))
    backend = backend_for(layout, NoteFiles(layout, Roster(layout, settings)), settings.current())
    json.dump({"hits": backend.search(query, agent_id, limit, warnings.append), "warnings": warnings}, sys.stdout)
except (HiveError, OSError) as error:
    sys.exit(cause_of(error))
