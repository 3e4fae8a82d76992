"""The `inspect` command."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

import export_sdk
from export_sdk.cli import options, output

_SHOWN_OPS = 12
_SHOWN_TENSORS = 6


@click.command("inspect")
@click.argument("model")
@click.option("--variables", is_flag=True, help="List name, shape, dtype, count and role of each weight.")
@click.option("--nodes", is_flag=True, help="List name, op, inputs and device of each node.")
@click.option("--match", metavar="PATTERN", help="List only names that fit: text, a glob or a regular expression.")
@click.option("--values", metavar="NAME", multiple=True, help="Show a weight, or those of a glob. Repeatable.")
@click.option("--dump", metavar="FILE.npz", help="Save all weights by name.")
@click.option("--tensorboard", metavar="DIR", help="Write a log of the graph for TensorBoard.")
@click.option("--structure", metavar="FILE", help="Write the graph without its weights; as text if FILE is .pbtxt.")
@options.config_options("graph", "builder", "signature", "tag", "trust_code", "custom_objects", "inputs")
@options.json_option
def command(model: str, variables: bool, as_json: bool, **given: Any) -> None:
    """Show a model's variables, nodes, likely inputs and outputs, and switches.

    MODEL is a checkpoint, a frozen graph, a SavedModel, a Keras file, a .tflite, a bundle, a DLC or a deploy/ folder.
    In a pipe, each row of a list is one line of tab-separated fields, with no header.
    """
    written = [given[name] for name in ("dump", "tensorboard", "structure") if given[name] is not None]
    variables = variables or (given["match"] is not None and not given["nodes"] and not written)
    wants_summary = not (variables or given["nodes"] or given["values"] or written)
    with _quick_start():
        result = export_sdk.inspect(model, endpoints=as_json or wants_summary, **given)
    for path in written:
        output.progress(f"Wrote {output.safe(path)}")
    if as_json:
        output.echo_json(result)
        return
    if wants_summary:
        output.echo("\n".join(_summary(result)))
    if variables:
        rows = [(one.name, _shape(one.shape), one.dtype, one.count, one.role) for one in result.variables]
        _listing(rows, ("name", "shape", "dtype", "count", "role"))
    if given["nodes"]:
        nodes = [(node.name, node.op, ",".join(node.inputs), node.device) for node in result.nodes]
        _listing(nodes, ("name", "op", "inputs", "device"))
    if result.values:
        from export_sdk.cli.values import headline, with_values

        output.echo("\n".join(map(with_values if len(result.values) <= _SHOWN_TENSORS else headline, result.values)))


@contextmanager
def _quick_start() -> Iterator[None]:
    """BLAS's threads, the search for plugins, and collecting garbage among new modules would slow a short run."""
    # The command line's frame restores the environment.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _shape(shape: Sequence[int | None] | None) -> str:
    return "unknown shape" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def _listing(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> None:
    if not rows:
        output.progress("Nothing to list.")
    elif output.is_terminal():
        output.echo(output.table(rows, headers))
    else:
        output.echo("\n".join("\t".join(map(output.safe, row)) for row in rows))


def _summary(result: "export_sdk.Inspection") -> Iterator[str]:
    if result.manifest is not None and result.path is not None:
        from export_sdk.cli.summary import summary

        yield summary(result.path, result.manifest)
        return
    from export_sdk.cli.decisions import decision_lines

    size = f"{result.size_bytes / 1e6:,.1f} MB" if result.size_bytes >= 1e6 else f"{result.size_bytes / 1e3:.1f} kB"
    if not result.export_arguments:
        yield from _converted(result, size)
        return
    writer = f"TensorFlow {result.tensorflow_version}" if result.tensorflow_version else "an unrecorded TensorFlow"
    if not result.tensorflow_version and result.graph_version:
        writer += f" (GraphDef version {result.graph_version})"
    yield output.safe(f"{result.path}: {result.format.replace('_', ' ')}, {size}, written by {writer}")
    counts = result.parameters
    yield (
        f"Parameters: {counts.trainable:,} trainable, {counts.non_trainable:,} non-trainable, "
        f"{counts.optimizer:,} of the optimiser; {counts.total:,} in all"
    )
    for title, tensors in (("Likely inputs", result.inputs), ("Likely outputs", result.outputs)):
        yield from _section(title, [(one.name, _shape(one.shape), one.dtype, one.reason) for one in tensors])
    yield from _section("Training switches", [(one.name, f"= {one.value}", one.reason) for one in result.switches])
    if decided := list(decision_lines(result.decisions, "--json")):
        yield from ("", *decided)
    if result.ops:
        common = [f"{count:,} {op}" for op, count in list(result.ops.items())[:_SHOWN_OPS]]
        if len(result.ops) > _SHOWN_OPS:
            common.append(f"{len(result.ops) - _SHOWN_OPS} more kinds")
        yield "\n" + output.safe(f"{sum(result.ops.values()):,} nodes: {', '.join(common)}")
    yield from (output.safe(f"Note: {note}") for note in result.notes)
    yield f"\nTo export:\n  {output.command_line('export', *result.export_arguments)}"


def _converted(result: "export_sdk.Inspection", size: str) -> Iterator[str]:
    yield output.safe(f"{result.path}: {'DLC' if result.format == 'dlc' else 'precompiled model'}, {size}")
    yield from map(output.safe, result.notes)
    for title, tensors in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        yield from _section(title, [(one.source, _shape(one.shape), one.dtype) for one in tensors])


def _section(title: str, rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if rows:
        yield f"\n{title}:\n{output.table(rows[:_SHOWN_TENSORS], indent=2)}"
    if len(rows) > _SHOWN_TENSORS:
        yield f"  and {len(rows) - _SHOWN_TENSORS} more, in --json"
