"""Arrays that were computed one after another, kept on disk so that memory does not grow with their number."""

import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable

from export_sdk.records import Arrays


class Spool:
    """Any thread may read it. Its file has no name, so nothing else can write there and it cannot be left behind."""

    def __init__(self, items: Iterable[Arrays]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        sizes = (self._file.write(pickle.dumps(item)) for item in items)
        self._starts = list(itertools.accumulate(sizes, initial=0))
        self._file.flush()

    def read(self, index: int) -> Arrays:
        start, end = self._starts[index : index + 2]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))
