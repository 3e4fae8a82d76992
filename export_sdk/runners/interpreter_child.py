"""The process that holds the TFLite interpreter, whose kernels trust the file and may crash on a damaged one.

It is run by its path, and imports nothing of this package, so that it starts at once.
"""

import os
import pickle
import sys
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class _Session:
    """`cleared` are results of which an op writes only the part that counts."""

    def __init__(self, content: bytes, delegates: bool, cleared: list[int]) -> None:
        self._content, self._delegates, self._cleared = content, delegates, cleared
        self._interpreter: Any = None
        self._shapes: dict[int, tuple[int, ...]] = {}

    def reset(self) -> None:
        """Only a new interpreter forgets its resource variables."""
        self._interpreter = None

    def run(self, feed: dict[int, np.ndarray], fetch: list[int]) -> dict[int, np.ndarray]:
        shapes = {index: value.shape for index, value in feed.items()}
        if self._interpreter is None or shapes != self._shapes:
            self._open(shapes)
        interpreter = self._interpreter
        for index, value in feed.items():
            interpreter.set_tensor(index, value)
        for index in self._cleared:
            interpreter.tensor(index)().fill(0)
        interpreter.invoke()
        return {index: np.asarray(interpreter.get_tensor(index)) for index in fetch}

    def _open(self, shapes: dict[int, tuple[int, ...]]) -> None:
        kernels = OpResolverType.BUILTIN if self._delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=not self._delegates,
        )
        for given in interpreter.get_input_details():
            if tuple(given["shape"]) != shapes[given["index"]]:
                interpreter.resize_tensor_input(given["index"], list(shapes[given["index"]]))
        interpreter.allocate_tensors()
        self._interpreter, self._shapes = interpreter, shapes


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    session = _Session(*pickle.load(sys.stdin.buffer))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = getattr(session, job)(*arguments)
        except (RuntimeError, ValueError, MemoryError) as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
