"""Arrays that were computed one after another, kept on disk so that memory does not grow with their number."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from export_sdk.records import Arrays


class Spool:
    """Any thread may read it. Its file has no name, so nothing else can write there and it cannot be left behind."""

    def __init__(self, items: Iterable[Arrays] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = [0]
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.read, range(len(self)))

    def append(self, item: Arrays) -> None:
        self._file.seek(self._starts[-1])
        pickle.dump(item, self._file)
        self._file.flush()
        self._starts.append(self._file.tell())

    def keep_first(self, count: int) -> None:
        del self._starts[count + 1 :]

    def read(self, index: int) -> Arrays:
        start, end = self._starts[index : index + 2]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))
