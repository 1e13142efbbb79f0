"""Run the embedding model. Its libraries load with it, not with this module."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from hive_harness.base.text import one_line
from hive_harness.memory.model import ModelError, ModelFiles

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]

_MOST_TOKENS = 256
_MOST_CHARACTERS = 4000
# Enough to share the reading of the weights; with more, a run no longer fits the processor's cache.
_TOKENS_A_RUN = 320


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
        except Exception as error:  # Neither library has a base class for its errors.
            raise ModelError(f"the model at {files.tokenizer.parent} does not load: {one_line(str(error))}") from error

    def embed(self, text: str) -> "Vector":
        """A unit vector."""
        vector: Vector = self._run([self._tokens(text)])[0]
        return vector

    def packed(self, texts: Sequence[str], *, together: bool) -> list[bytes]:
        """With `together`, texts of one length share a run, which takes a fifth less CPU.

        An int8 model scales by the whole run, so company changes a vector, by about as much as int8 itself does.
        """
        from hive_harness.memory.vectors import pack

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

    def _run(self, rows: Sequence[list[int]]) -> "Vector":
        """A unit vector for each row. The rows have one length, so that no work goes into padding."""
        import numpy as np

        ids = np.array(rows, dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._network.run(None, {name: known[name] for name in self._inputs})[0]
        vectors = (output.mean(axis=1) if output.ndim == 3 else output).astype(np.float32)
        units: Vector = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        return units
