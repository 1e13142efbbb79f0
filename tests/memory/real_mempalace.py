"""The real MemPalace, set up to run with no network. Run as a module, this puts its model beside it."""

import os
import shutil
import tempfile
from pathlib import Path

ENVIRONMENT = Path(__file__).parents[2] / ".clis" / "mempalace"
PROGRAM = ENVIRONMENT / "bin" / "mempalace"
MODEL = ENVIRONMENT / "model"

_FILES = "config.json onnx/model.onnx special_tokens_map.json tokenizer_config.json tokenizer.json vocab.txt"


def is_installed() -> bool:
    return os.access(PROGRAM, os.X_OK) and all((MODEL / Path(name).name).exists() for name in _FILES.split())


def make_home(home: Path) -> Path:
    """A HOME in which Chroma finds its model, and so downloads nothing."""
    folder = home / ".cache" / "chroma" / "onnx_models" / "all-MiniLM-L6-v2"
    folder.mkdir(parents=True)
    (folder / "onnx").symlink_to(MODEL)
    return home


def fetch_model() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    MODEL.mkdir(exist_ok=True)
    # Not by way of the usual cache: the hive would find this larger network there, and not fetch its int8 one.
    with tempfile.TemporaryDirectory() as cache:
        for name in _FILES.split():
            shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name, cache_dir=cache), MODEL / Path(name).name)


if __name__ == "__main__":
    fetch_model()
