"""The command line, with an export that stages a bundle, starts a worker and then does what its argument says."""

import ctypes
import os
import sys
import time
from pathlib import Path

import click

from export_sdk import limits
from export_sdk.bundle.atomic import staged
from export_sdk.cli import export, output
from export_sdk.cli.main import main
from export_sdk.cli.options import json_option
from export_sdk.qualcomm.native.client import Worker


def in_native_call():
    """It never ends, and holds the interpreter's lock, so that no Python runs in any thread."""
    library, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)


WORK = {"native": in_native_call, "python": lambda: time.sleep(600), "crash": os.abort}


@click.command()
@click.argument("work")
@click.argument("out", type=Path)
@json_option
def command(work, out, as_json):
    with staged(out) as staging, Worker(600):
        (staging / "half").write_text("written")
        output.progress("working")
        WORK[work]()


if __name__ == "__main__":
    limits.STOP_SECONDS = float(os.environ["STOP_SECONDS"])
    export.command = command
    sys.exit(main())
