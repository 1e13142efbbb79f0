"""Run by Codex before each tool call, with the gate's socket as its argument. Any status but 0 blocks the call."""

import json
import socket
import sys


def main(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as gate:
        gate.connect(path)
        gate.sendall(json.dumps(json.load(sys.stdin.buffer)).encode() + b"\n")
        verdict = json.loads(gate.makefile("rb").readline())
    if verdict["allowed"]:
        return 0
    sys.stderr.buffer.write((verdict["reason"] or "denied").encode(errors="replace"))
    return 2  # With this status, stderr goes to the model.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
