"""Samples as calls in a row, for a model whose state goes from an output to the next call's input."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from export_sdk.feeds.samples import Samples
from export_sdk.feeds.spool import Spool
from export_sdk.records import Arrays

Run = Callable[[Arrays, Sequence[str]], Arrays]


def in_a_row(run: Run, feeds: Iterable[Arrays], fetch: Sequence[str], state: Mapping[str, str]) -> Iterator[Arrays]:
    """`state` gives each input's output. Only the first feed's is used, so that errors build up as on a device."""
    carried: Arrays = {}
    for feed in feeds:
        results = run(feed | carried, list(dict.fromkeys([*fetch, *state.values()])))
        carried = {name: results[output] for name, output in state.items()}
        yield {name: results[name] for name in fetch}


def with_states(samples: Samples, run: Run, state: Mapping[str, str], initial: Arrays) -> Samples:
    """Each sample with the state that those before it have left."""
    results = in_a_row(run, (feed | initial for feed in samples), list(state.values()), state)
    left = ({name: values[output] for name, output in state.items()} for values in results)
    states = Spool(itertools.chain([initial], left))
    return replace(samples, load=lambda index: samples[index] | states.read(index))
