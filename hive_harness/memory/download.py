"""`python -m hive_harness.memory.download NAME`: put a model in the hub's cache, or say in one line why not."""

import os
import sys
import threading

from hive_harness.base.text import one_line
from hive_harness.memory.model import NETWORKS, TOKENIZER

_FIRST_ANSWER_TIMEOUT = 8


def _give_up() -> None:
    print(f"the hub did not answer within {_FIRST_ANSWER_TIMEOUT} s", file=sys.stderr, flush=True)
    os._exit(1)


def download(name: str) -> str | None:
    """Gives the cause of a failure."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError

    # One request that is not retried tells whether there is a network. Its own timeout would not cover DNS.
    timer = threading.Timer(_FIRST_ANSWER_TIMEOUT, _give_up)
    timer.start()
    try:
        get_hf_file_metadata(hf_hub_url(name, TOKENIZER))
    finally:
        timer.cancel()
    hf_hub_download(name, TOKENIZER)
    for network in NETWORKS:
        try:
            hf_hub_download(name, network)
        except RemoteEntryNotFoundError:
            continue
        return None
    return "it has no ONNX file"


if __name__ == "__main__":
    try:
        sys.exit(download(sys.argv[1]))
    except Exception as error:  # noqa: BLE001 (The hub's client passes on the errors of whichever HTTP library it uses.)
        sys.exit(one_line(str(error) or type(error).__name__))
