"""The real model, and its absence."""

import http.server
import os
import shutil
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from hive_harness.memory import Progress
from hive_harness.memory.embedder import Embedder
from hive_harness.memory.model import Model, ModelFiles
from tests.memory.recall import ENGINEERING, ENGINEERING_BUDGET, recall
from tests.memory.team import MODEL, Team, count_in_index, many_notes

_NOTES = "- Lunch is at noon.\n- A retry charges the card again.\n- Thumbnails come out sideways.\n"


def test_a_note_is_found_with_no_word_in_common(with_model: Team) -> None:
    with_model.write("ada", _NOTES)
    assert with_model.best("customer billed twice")[0] == 2
    assert with_model.best("rotated photos")[0] == 3
    assert with_model.memory.findings() == []
    with_model.configure(embedding_model="")
    assert with_model.lines("rotated photos") == []
    assert "keywords only" in with_model.memory.findings()[0].text


def test_recall_on_an_engineers_notes(with_model: Team) -> None:
    with_model.write(ENGINEERING.name, (ENGINEERING / "memory.md").read_bytes())
    assert recall([ENGINEERING], with_model.lines, ENGINEERING_BUDGET) >= 90


def test_only_new_text_is_embedded(with_model: Team) -> None:
    team, steps = with_model, list[Progress]()
    team.write("ada", _NOTES)
    assert team.memory.mine(steps.append)[:3] == (1, 3, 3)
    assert steps[-1] == Progress("Embedding notes", 3, 3)
    assert team.memory.mine()[:3] == (0, 3, 0)
    team.write("bob", _NOTES)
    team.write("ada", "- New, and on top.\n" + _NOTES.replace("noon", "one"))
    assert team.memory.mine()[:3] == (2, 7, 2)
    team.write("ada", "")
    team.memory.wake_up("ada")
    team.write("ada", "- New, and on top.\n")
    assert team.memory.mine()[:3] == (1, 4, 0)
    assert [count_in_index(team, table) for table in ("vectors", "spare_vectors")] == [4, 0]


def test_a_search_leaves_a_large_backlog_to_the_miner(with_model: Team) -> None:
    with_model.write("ada", many_notes(3100) + "- needle\n")
    told: list[str] = []
    assert with_model.memory.search("needle", tell=told.append)[0].text == "needle"
    assert told[0].startswith("3,101 notes are found by keywords only")


@pytest.fixture
def folder(team: Team, model_files: ModelFiles) -> Path:
    folder = team.home / "models" / "mini"
    folder.mkdir(parents=True)
    shutil.copyfile(model_files.tokenizer, folder / "tokenizer.json")
    (folder / "model.onnx").symlink_to(model_files.network)
    return folder


def test_a_copy_of_the_model_keeps_the_vectors_and_another_model_does_not(with_model: Team, folder: Path) -> None:
    with_model.write("ada", _NOTES)
    with_model.memory.mine()
    with_model.configure(embedding_model="models/mini")
    assert with_model.memory.mine().embedded == 0
    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    assert with_model.memory.mine().embedded == 3


def test_with_a_damaged_model_keywords_serve(team: Team, folder: Path) -> None:
    (folder / "model.onnx").unlink()
    (folder / "model.onnx").write_text("half a download")
    team.configure(embedding_model=str(folder))
    team.write("ada", _NOTES)
    told: list[str] = []
    assert team.memory.search("lunch", tell=told.append)[0].line == 1
    assert "does not load" in told[0]
    assert "does not load" in team.memory.findings()[0].text


def test_a_folder_that_is_not_there_is_an_alert(team: Team) -> None:
    team.configure(embedding_model="./no/such/folder")
    team.write("ada", _NOTES)
    assert team.best("lunch")[0] == 1
    assert "no/such/folder is not a folder with" in team.memory.alerts()[0].text


class Hub(http.server.ThreadingHTTPServer):
    """Serves `files` as the hub would."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files: dict[str, Path] = {}
        self.asked: list[str] = []


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.server.asked.append(self.path)
        file = self.server.files.get(self.path.partition("/resolve/")[2].partition("/")[2])
        data = file.read_bytes() if file else b""
        self.send_response(200 if file else 404)
        headers = {"ETag": f'"{len(data)}"'} if file else {"X-Error-Code": "EntryNotFound"}
        for name, value in (headers | {"X-Repo-Commit": "a" * 40, "Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def hub(team: Team, tmp_path: Path, model_files: ModelFiles, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    """An empty cache, and a hub on this machine."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        team.configure(embedding_model=MODEL)
        team.write("ada", _NOTES)
        yield server
        server.shutdown()


def test_only_mining_fetches_the_model_and_says_so(team: Team, hub: Hub, model_files: ModelFiles) -> None:
    hub.files = {"tokenizer.json": model_files.tokenizer, "onnx/model.onnx": model_files.network}
    told: list[str] = []
    team.memory.add("more", "ada")
    assert team.memory.wake_up("ada", "lunch")
    assert team.memory.search("lunch", tell=told.append)[0].line == 1
    assert "not downloaded yet" in told.pop()
    assert "not downloaded yet" in team.memory.findings()[0].text
    assert (team.memory.alerts(), hub.asked) == ([], [])
    assert team.memory.mine(tell=told.append).embedded == 4
    assert [line.split(" from ")[0] for line in told] == [f"Downloading the embedding model {MODEL}"]
    assert team.best("rotated photos")[0] == 3


def test_offline_mode_is_respected(team: Team, hub: Hub, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    told: list[str] = []
    assert team.memory.mine(tell=told.append).notes == 3
    assert "HF_HUB_OFFLINE is set" in told[0]
    assert hub.asked == []


@pytest.mark.parametrize("network", ["refuses", "is silent"])
def test_with_no_network_mining_ends_and_keywords_serve(
    team: Team, hub: Hub, monkeypatch: pytest.MonkeyPatch, network: str
) -> None:
    told: list[str] = []
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if network == "is silent":
            dead.listen()
            monkeypatch.setattr("hive_harness.memory.model._FIRST_ANSWER_TIMEOUT", 0.2)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{dead.getsockname()[1]}")
        assert team.memory.mine(tell=told.append)[:3] == (1, 3, 0)
    assert "could not be downloaded" in told[-1]
    assert "could not be downloaded" in team.memory.findings()[0].text
    assert team.best("lunch")[0] == 1


def test_texts_that_share_a_run_each_get_their_own_vector(with_model: Team) -> None:
    embedder = Embedder(Model(MODEL, with_model.home).files())
    texts = [*(ENGINEERING / "memory.md").read_text("utf-8").splitlines()[:60], "", "word " * 999]
    texts += [f"the {word} is late" for word in ("train", "invoice", "build", "dog")]
    alone, together = (
        np.array([np.frombuffer(vector[4:], np.int8) for vector in embedder.packed(texts, together=mode)], float)
        for mode in (False, True)
    )
    cosines = (alone * together).sum(axis=1) / np.linalg.norm(alone, axis=1) / np.linalg.norm(together, axis=1)
    assert cosines.min() > 0.95
