"""Turns text into token vectors with an ONNX model from the Hugging Face hub or a folder."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from batonpass.core.errors import ModelError
from batonpass.core.text import clean

logger = logging.getLogger("batonpass.models")

_MAX_TOKENS = 128
_MAX_CHARACTERS = 4000  # More than _MAX_TOKENS need; spares tokenizing a huge message.


class Encoder:
    """A loaded embedding model. Threads may share it."""

    def __init__(self, source: str | Path) -> None:
        options = onnxruntime.SessionOptions()
        # A message is too short to gain from a thread pool, whose idle threads spin.
        options.intra_op_num_threads = 1
        try:
            tokenizer = Tokenizer.from_file(_find(source, "tokenizer.json"))
            tokenizer.padding = None
            tokenizer.truncation = Truncation(max_length=_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                _find(source, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
            )
            self._inputs = [each.name for each in self._session.get_inputs()]
            if self.encode("hello").ndim != 2:
                raise ValueError("its first output is not a vector for each token")
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(
                f"IntentModel could not load the embedding model {str(source)!r}. It needs "
                "tokenizer.json and onnx/model.onnx, from the Hugging Face hub or in a folder. "
                f"Check the name and the network, or pass embeddings=<folder>. Cause: {error}"
            ) from error

    def encode(self, text: str) -> NDArray[np.floating]:
        """A row for each of the first tokens of `text`."""
        # The tokenizer refuses lone surrogates, which JSON can carry.
        encoding = self._tokenizer.encode(clean(text[:_MAX_CHARACTERS]))
        known = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        feed = {name: np.array([known[name]], dtype=np.int64) for name in self._inputs}
        return np.asarray(self._session.run(None, feed)[0][0], dtype=np.float32)


def _find(source: str | Path, file: str) -> str:
    if isinstance(source, Path):
        return str(source / file)
    # The cache comes first, so that a start needs no network and scores do not drift.
    with suppress(LocalEntryNotFoundError):
        return hf_hub_download(source, file, local_files_only=True)
    # The hub draws its progress bar only on a terminal.
    logger.warning("Downloading %s of %s from the Hugging Face hub, once.", file, source)
    return hf_hub_download(source, file)
