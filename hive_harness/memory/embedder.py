"""Run the embedding model. Its libraries load with it, not with this module."""

import os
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
        """A unit vector. One text a run: an int8 model scales by the whole batch, so company would change a vector."""
        import numpy as np

        ids = np.array([self._tokenizer.encode(text[:_MOST_CHARACTERS]).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._network.run(None, {name: known[name] for name in self._inputs})[0][0]
        vector = (output.mean(axis=0) if output.ndim == 2 else output).astype(np.float32)
        unit: Vector = vector / max(float(np.linalg.norm(vector)), 1e-9)
        return unit

    def packed(self, text: str) -> bytes:
        from hive_harness.memory.vectors import pack

        return pack(self.embed(text))
