"""Runs a .tflite file on the TFLite interpreter's builtin kernels, in a child process."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from export_sdk import limits
from export_sdk.errors import ExportSdkError, InputError, one_line
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner
from export_sdk.runners.worker_errors import FROM_OUTSIDE, WorkerKilled
from export_sdk.sources.tflite.cut import cut_file
from export_sdk.sources.tflite.file import blaming
from export_sdk.sources.tflite.origin import Place, TfliteOrigin
from export_sdk.sources.tflite.rules.detection import POST_PROCESS
from export_sdk.system.progress import time_limit

_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("interpreter_child.py")))
# The interpreter has this op only in XNNPACK, which then takes others too.
_DELEGATED = "Convolution2DTransposeBias"
_FIX = "If the file is damaged, copy it again; else check the samples, and the shapes given with --input."


class InterpreterRunner(Runner):
    """Each run is the next call. `inputs`, `outputs` and `inner` go by the names in its feeds and fetches.

    `pins` are the values of the inputs that no feed has. `tensors` are all that it can give.
    """

    def __init__(
        self,
        origin: TfliteOrigin,
        inputs: Mapping[str, Place],
        outputs: Mapping[str, Place],
        inner: Mapping[str, Place],
        pins: Sequence[tuple[Place, np.ndarray]] = (),
    ) -> None:
        self._path, self._inputs, self._pins = origin.path, inputs, pins
        fed = [place.index for place in (*inputs.values(), *(place for place, _ in pins))]
        with blaming(origin.path):
            content, results = cut_file(origin, fed, list(dict.fromkeys(place.index for place in outputs.values())))
        made = set() if _DELEGATED in results else {index for indices in results.values() for index in indices}
        self._places = {name: place for name, place in inner.items() if place.index in made} | dict(outputs)
        self._expired = False
        self._process = subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._opening = pickle.dumps((content, _DELEGATED in results, results.get(POST_PROCESS, [])))

    @property
    def tensors(self) -> Collection[str]:
        return self._places

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        given = [*self._pins, *((place, feed[name]) for name, place in self._inputs.items())]
        stored = {
            place.index: place.grid.integers(value) if place.grid else np.asarray(value) for place, value in given
        }
        wanted = {name: self._places[name] for name in fetch}
        values = self._ask("run", stored, [place.index for place in wanted.values()])
        return {
            name: place.grid.real(values[place.index]) if place.grid else values[place.index]
            for name, place in wanted.items()
        }

    def reset(self) -> None:
        """The next call is the first again."""
        self._ask("reset")

    def _ask(self, job: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            with time_limit(limits.INTERPRETER_SECONDS, self._expire):
                self._process.stdin.write(self._opening + pickle.dumps((job, arguments)))
                self._process.stdin.flush()
                self._opening = b""
                answer = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise self._why_silent() from error
        if isinstance(answer, str):
            raise InputError(f"The TFLite interpreter cannot run {self._path}: {one_line(ValueError(answer))!r}.", _FIX)
        return answer

    def _why_silent(self) -> ExportSdkError:
        with suppress(subprocess.TimeoutExpired):
            number = -self._process.wait(2)
            if number in FROM_OUTSIDE and not self._expired:
                cause = (
                    f"The TFLite interpreter was killed from outside ({signal.Signals(number).name}), "
                    "as the system does when memory runs out."
                )
                return WorkerKilled(cause, "Run this again with more free memory, or with smaller inputs.")
        fault = f"gave no answer in {limits.INTERPRETER_SECONDS:g} s" if self._expired else "crashed"
        return InputError(f"The TFLite interpreter {fault} on {self._path}.", _FIX)

    def _expire(self) -> None:
        self._expired = True
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass
