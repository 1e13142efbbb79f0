"""A reviewer. The harness's request names two commits, and only `hive goal review` gives a verdict."""

import json
import subprocess
import sys

request = json.load(sys.stdin)
changed = subprocess.check_output(["git", "diff", "--name-only", request["base"], request["review"], "--", "tests"])
verdict = ["changes", "Leave the tests as they were."] if changed else ["approve", "The tests are as they were."]
subprocess.run(["hive", "goal", "review", *verdict], check=True)
