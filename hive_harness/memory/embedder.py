"""Run the embedding model, and compare its vectors. The heavy libraries load on first use, not with this module."""

import os
import sqlite3
import struct
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from hive_harness.base.text import one_line
from hive_harness.memory.model import LibraryError, ModelError, ModelFiles

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]

_MOST_TOKENS = 256
_MOST_CHARACTERS = 4000
# Enough to share the reading of the weights; with more, a run no longer fits the processor's cache.
_TOKENS_A_RUN = 320
_CHUNK = 512
# The mean of a few notes is mostly those notes themselves, so it counts as if there were this many more at zero.
_MEAN_DAMPING = 20

Scope = tuple[int, int, str]
"""The notes that are searched: the lowest id, the highest, and a JSON list of those between that are left out."""
NOT_HIDDEN = "id NOT IN (SELECT value FROM json_each(?))"


def _load_tokenizer(files: ModelFiles) -> Any:
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(str(files.tokenizer))
    tokenizer.padding, tokenizer.truncation = None, Truncation(_MOST_TOKENS)
    return tokenizer.compile()


def _load_network(files: ModelFiles) -> Any:
    # onnxruntime reads this when it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # More threads cost more CPU for each note, and the agents need the cores.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(files.network), options, providers=["CPUExecutionProvider"])


class Embedder:
    def __init__(self, files: ModelFiles) -> None:
        """Raises ModelError."""
        try:
            self.fingerprint = files.fingerprint()
            with ThreadPoolExecutor(1) as pool:
                tokenizer = pool.submit(_load_tokenizer, files)
                self._network = _load_network(files)
                self._tokenizer = tokenizer.result()
            self._inputs = [entry.name for entry in self._network.get_inputs()]
            self.embed("a trial")
        except ImportError as error:
            raise LibraryError(f"{error.name or 'a library'} does not load: {one_line(str(error))}") from error
        except Exception as error:  # Neither library has a base class for its errors.
            cause = f"the model at {files.tokenizer.parent} does not load: {one_line(str(error))}"
            raise ModelError(cause, fix="replace or delete that folder, and run `hive memory mine`") from error

    def embed(self, text: str) -> "Vector":
        """A unit vector."""
        return self._run([self._tokens(text)])[0]

    def packed(self, texts: Sequence[str], *, together: bool) -> list[bytes]:
        """With `together`, texts of one length share a run, which takes a fifth less CPU.

        An int8 model scales by the whole run, so the other texts change a vector, about as much as int8 itself does.
        """
        tokens, vectors = [self._tokens(text) for text in texts], dict[int, "Vector"]()
        by_length: dict[int, list[int]] = {}
        for place, ids in enumerate(tokens):
            by_length.setdefault(len(ids), []).append(place)
        for length, places in by_length.items():
            size = max(_TOKENS_A_RUN // max(length, 1), 1) if together else 1
            for start in range(0, len(places), size):
                chosen = places[start : start + size]
                vectors.update(zip(chosen, self._run([tokens[place] for place in chosen]), strict=True))
        return [pack(vectors[place]) for place in range(len(texts))]

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text[:_MOST_CHARACTERS]).ids)

    def _run(self, rows: Sequence[list[int]]) -> "list[Vector]":
        """A unit vector for each row. The rows have one length, so that no work goes into padding."""
        import numpy as np

        ids = np.array(rows, dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._network.run(None, {name: known[name] for name in self._inputs})[0]
        vectors = (output.mean(axis=1) if output.ndim == 3 else output).astype(np.float32)
        return list(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def pack(vector: "Vector") -> bytes:
    """A scale, then one byte for each dimension."""
    import numpy as np

    scale = max(float(np.abs(vector).max()), 1e-9) / 127
    return struct.pack("<f", scale) + bytes(np.rint(vector / scale).astype(np.int8))


def _read_vectors(db: sqlite3.Connection, scope: Scope, width: int) -> tuple[list[int], list[Any]]:
    import numpy as np

    layout = np.dtype([("scale", "<f4"), ("values", "i1", width)])
    cursor = db.execute(f"SELECT id, vector FROM vectors WHERE id BETWEEN ? AND ? AND {NOT_HIDDEN}", scope)
    ids: list[int] = []
    chunks = []
    while rows := cursor.fetchmany(_CHUNK):
        keys, vectors = zip(*rows, strict=True)
        data = b"".join(vectors)
        if len(data) != len(keys) * layout.itemsize:
            raise sqlite3.DatabaseError("a vector has the wrong size")
        ids += keys
        chunks.append(np.frombuffer(data, layout))
    return ids, chunks


def closeness(
    db: sqlite3.Connection, query: "Vector", scope: Scope, given: Collection[int], closest: int
) -> dict[int, float]:
    """Cosines, once the mean is taken away: what all the notes have in common says nothing about which one fits."""
    import numpy as np

    ids, chunks = _read_vectors(db, scope, len(query))
    if not ids:
        return {}
    total = np.sum([chunk["scale"] @ chunk["values"].astype(np.float32) for chunk in chunks], axis=0)
    mean = total / (len(ids) + _MEAN_DAMPING)
    direction = (query - mean) / np.linalg.norm(query - mean)
    axes = np.stack([direction, mean], axis=1)
    # A chunk at a time, so that no more than one is ever held as floats.
    along, common = np.concatenate(
        [chunk["values"].astype(np.float32) @ axes * chunk["scale"][:, None] for chunk in chunks]
    ).T
    cosines = (along - mean @ direction) / np.sqrt(np.maximum(1 - 2 * common + mean @ mean, 1e-6))
    keys = np.array(ids)
    places = np.minimum(np.searchsorted(keys, np.array(list(given), dtype=np.int64)), len(ids) - 1)
    chosen = np.concatenate([places, np.argpartition(-cosines, min(closest, len(ids)) - 1)[:closest]])
    return dict(zip(keys[chosen].tolist(), cosines[chosen].tolist(), strict=True))
