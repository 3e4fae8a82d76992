"""What every runner offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from export_sdk.records import Arrays


class Runner(ABC):
    """One form of a model, ready to run. Use it in a `with` block, which frees its session or process."""

    @abstractmethod
    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        """The values of the tensors in `fetch`, under those names."""

    def run_each(self, feeds: Iterable[Arrays], count: int, fetch: Sequence[str]) -> Iterator[Arrays]:
        """The results for `count` feeds, in their order. No run may depend on another: some runners overlap them."""
        return (self.run(feed, fetch) for feed in feeds)

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
