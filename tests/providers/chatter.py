"""Runs the command that it is given, and puts lines that no provider knows between those of its output."""

import json
import os
import subprocess
import sys

JUNK = [
    b"not JSON",
    b"\xff\xfe\x00",
    b"[1, 2]",
    b"{}",
    b'{"type": "news_of_tomorrow"}',
    b'{"type": "assistant", "message": 7}',
    b'{"jsonrpc": "2.0", "method": "news/of/tomorrow", "params": {}}',
    b'{"jsonrpc": "2.0", "method": "item/completed", "params": {"item": null}}',
    b'{"jsonrpc": "2.0", "method": "session/update", "params": {"update": {"sessionUpdate": "tomorrow"}}}',
    b'{"jsonrpc": "2.0", "method": "session/update", "params": [1]}',
    b'{"jsonrpc": "2.0", "id": "never asked", "result": {}}',
    b'{"jsonrpc": "2.0", "id": [], "error": "?"}',
    b"[" * 100_000,
]
HUGE = [b"x" * 8_000_000, json.dumps({"type": "huge", "method": "huge", "params": {"x": "x" * 8_000_000}}).encode()]

with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as program:
    for line in program.stdout:
        if b"the-cue" in line and HUGE:
            os.set_blocking(2, True)  # The program shares it, and may have changed that.
            sys.stderr.buffer.write(HUGE[0] + b"\n")
            sys.stdout.buffer.write(b"\n".join([*HUGE, b""]))
            HUGE.clear()
        sys.stdout.buffer.write(b"\n".join([*JUNK, line]))
        sys.stdout.buffer.flush()
sys.exit(program.returncode)
