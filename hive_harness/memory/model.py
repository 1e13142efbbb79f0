"""Find the embedding model on disk, and fetch it when asked to. Nothing heavy is imported here."""

import contextlib
import importlib.util
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.files import dump_json, read_cache, remove, write_atomic
from hive_harness.base.text import one_line
from hive_harness.memory.records import Tell
from hive_harness.store.alerts import Alert

NETWORKS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
"""Where a model may keep its network, the smallest first."""
TOKENIZER = "tokenizer.json"

_LIBRARIES = ("onnxruntime", "tokenizers", "numpy")
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_FIRST_ANSWER_TIMEOUT, _DOWNLOAD_TIMEOUT = 8, 600
_SAMPLES, _SAMPLE_SIZE = 16, 4096


class ModelError(HiveError):
    """The model is there, and cannot be used."""


class LibraryError(ModelError):
    """This system has no working copy of a library that runs the model. That is a limit, and no fault."""

    def __init__(self, cause: str) -> None:
        fix = "for search by meaning, install hive-harness[meaning] on a system that onnxruntime has wheels for"
        super().__init__(cause, fix=fix)


def _missing_library() -> LibraryError | None:
    missing = (name for name in _LIBRARIES if not importlib.util.find_spec(name))
    return next((LibraryError(f"{name} is not installed") for name in missing), None)


class ModelFiles(NamedTuple):
    network: Path
    tokenizer: Path

    def fingerprint(self) -> str:
        """Tells models apart by samples of their content, so that a copy or a new download keeps its vectors."""
        import hashlib

        digest = hashlib.blake2b(digest_size=16)
        for path in self:
            with open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                digest.update(b"%d" % size)
                for sample in range(_SAMPLES):
                    digest.update(os.pread(file.fileno(), _SAMPLE_SIZE, size * sample // _SAMPLES))
        return digest.hexdigest()


def _hub_cache() -> Path:
    """Where huggingface_hub keeps its files. Asking it would cost a search more than loading the model does."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{caches}/huggingface")
    cache = os.environ.get("HF_HUB_CACHE", os.environ.get("HUGGINGFACE_HUB_CACHE", f"{home}/hub"))
    return Path(os.path.expandvars(os.path.expanduser(cache)))


def _is_offline() -> bool:
    value = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return value.upper() in ("1", "ON", "YES", "TRUE")


def keywords_only(cause: str, fix: str) -> Alert:
    return Alert("memory", f"memory search uses keywords only: {cause}", fix)


class Model:
    """What `embedding_model` names: a folder (a relative one is in the home), a model on the hub, or none."""

    def __init__(self, name: str, home: Path) -> None:
        self.name = name
        self._folder = home / os.path.expanduser(name)
        self._failure = home / "palace" / "download-failure.json"

    @property
    def is_on_hub(self) -> bool:
        return bool(_HUB_NAME.fullmatch(self.name)) and not os.path.isdir(self._folder)

    def files(self) -> ModelFiles | None:
        """None unless the whole model is on this machine, with the libraries that run it."""
        folder = self._snapshot() if self.is_on_hub else self._folder
        if not self.name or not folder or not os.path.isfile(folder / TOKENIZER):
            return None
        network = next(filter(os.path.isfile, (folder / name for name in NETWORKS)), None)
        return ModelFiles(network, folder / TOKENIZER) if network and not _missing_library() else None

    def _snapshot(self) -> Path | None:
        repository = _hub_cache() / f"models--{self.name.replace('/', '--')}"
        try:
            return repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
        except (OSError, ValueError):
            return None

    def why_missing(self) -> Alert:
        if not self.name:
            cause, fix = '`embedding_model` is ""', "name a model in hive.toml, if you want search by meaning"
        elif error := _missing_library():
            cause, fix = error.text, error.fix
        elif not self.is_on_hub:
            cause = f"{one_line(str(self._folder), 300)} is not a folder with {TOKENIZER} and model.onnx"
            fix = "set `embedding_model` in hive.toml to such a folder, or to a hub name: OWNER/MODEL"
        elif _is_offline():
            cause = f"{self.name} is not downloaded, and HF_HUB_OFFLINE is set"
            fix = "unset it, and run `hive memory mine`"
        elif failure := self._last_failure():
            cause, fix = f"{self.name} could not be downloaded: {failure[1]}", "run `hive memory mine` to try again"
        else:
            cause, fix = f"{self.name} is not downloaded yet", "run `hive memory mine`"
        return keywords_only(cause, fix)

    def alerts(self) -> list[Alert]:
        """Only for a setting that can never work. Being offline is no fault, nor is a system with no onnxruntime."""
        return [self.why_missing()] if self.name and not (self.is_on_hub or self.files() or _missing_library()) else []

    def _last_failure(self) -> tuple[float, str] | None:
        match read_cache(self._failure):
            case [self.name, float(when), str(cause)]:
                return when, cause
        return None

    def may_download(self, pause: float = 0) -> bool:
        """Whether the model is missing and could be fetched, with no failure in the last `pause` seconds."""
        if not self.is_on_hub or _is_offline() or self.files() or _missing_library():
            return False
        failure = self._last_failure()
        return not failure or abs(time.time() - failure[0]) >= pause

    def download(self, tell: Tell) -> None:
        """In a process of its own, which can be ended on time whatever the network does. A failure is recorded."""
        tell(f"Downloading the embedding model {self.name} from the Hugging Face hub, once, into {_hub_cache()}")
        cause = _run_download(self.name)
        if self.files():
            remove(self._failure)
        else:
            write_atomic(self._failure, dump_json([self.name, time.time(), cause]), sync=False)


def _run_download(name: str) -> str:
    """Gives the cause, in case it has failed."""
    import subprocess

    command = [sys.executable, "-P", "-m", "hive_harness.memory.model", name, str(_FIRST_ANSWER_TIMEOUT)]
    environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DOWNLOAD_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return f"it took more than {_DOWNLOAD_TIMEOUT} s"
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return one_line(last_line) if done.returncode and last_line else "the download ended without the model's files"


def _give_up(timeout: float) -> None:
    print(f"the hub did not answer within {timeout:g} s", file=sys.stderr, flush=True)
    os._exit(1)


def _download(name: str, timeout: float) -> str | None:
    """Runs as `python -m hive_harness.memory.model NAME TIMEOUT`. Gives the cause of a failure."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError

    # One request that is not retried tells whether there is a network. Its own timeout would not cover DNS.
    timer = threading.Timer(timeout, _give_up, [timeout])
    timer.start()
    try:
        get_hf_file_metadata(hf_hub_url(name, TOKENIZER))
    finally:
        timer.cancel()
    hf_hub_download(name, TOKENIZER)
    for network in NETWORKS:
        with contextlib.suppress(RemoteEntryNotFoundError):
            hf_hub_download(name, network)
            return None
    return "it has no ONNX file"


if __name__ == "__main__":
    try:
        sys.exit(_download(sys.argv[1], float(sys.argv[2])))
    except Exception as error:  # noqa: BLE001 (The hub's client passes on the errors of whichever HTTP library it uses.)
        sys.exit(one_line(str(error) or type(error).__name__))
