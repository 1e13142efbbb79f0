"""Runs in MemPalace's environment: reads a JSON list of [query, wing], and prints its output for each."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

from mempalace.searcher import search

outputs = []
for query, wing in json.loads(Path(sys.argv[1]).read_text()):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        search(query, os.environ["MEMPALACE_PALACE_PATH"], wing=wing, n_results=5)
    outputs.append(output.getvalue())
print(json.dumps(outputs))
