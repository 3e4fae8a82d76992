"""A Keras model's config, as the objects that it is made of."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from export_sdk import limits
from export_sdk.errors import InputError, one_line
from export_sdk.graph.ir import reachable
from export_sdk.sources.keras.stored import COPY_AGAIN

_OWN_PACKAGES = (
    "layers|models|engine|initializers|regularizers|constraints|activations|ops|legacy|backend|dtype_policies"
    "|mixed_precision|applications"
)
_OWN_MODULES = re.compile(rf"(keras|tf_keras)(\.src)?(\.({_OWN_PACKAGES})\b.*)?|builtins")
_DUMP = re.compile(r"(Full (object )?config|Received: config|config=|(Call a|A)rguments received).*", re.DOTALL)
_BOLD = re.compile("\x1b\\[\\d+m")


class Entry(NamedTuple):
    """A layer, a function or another object. Both dicts are the description's own, so a change to them is one to it."""

    fields: dict[str, Any]
    settings: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.fields["class_name"])

    @property
    def name(self) -> str:
        return str(self.settings.get("name", ""))

    @property
    def symbol(self) -> str:
        """The name of its class or function in Python."""
        return str(self.fields.get("config") if self.kind == "function" else self.kind).rpartition(">")[2]

    @property
    def key(self) -> str:
        """The name that Keras looks for among the custom objects."""
        if self.kind == "function":
            return str(self.fields.get("config"))
        return str(self.fields.get("registered_name") or self.kind)

    @property
    def foreign_module(self) -> str | None:
        module = self.fields.get("module")
        return str(module) if module and not _OWN_MODULES.fullmatch(str(module)) else None


def as_entry(item: Any) -> Entry | None:
    if not isinstance(item, dict) or not item.get("class_name"):
        return None
    return Entry(item, item["config"] if isinstance(item.get("config"), dict) else {})


def entries(description: Any) -> Iterator[Entry]:
    """Outer ones first, so that what the caller takes out of an entry is not visited."""
    pending = [(description, 0)]
    while pending:
        item, depth = pending.pop()
        if depth > limits.NESTING:
            raise InputError(f"The Keras model nests more than {limits.NESTING} deep.", COPY_AGAIN)
        if entry := as_entry(item):
            yield entry
        if isinstance(item, list | dict):
            pending += [(inner, depth + 1) for inner in reversed(item.values() if isinstance(item, dict) else item)]


def reason_of(error: BaseException) -> str:
    """Keras's own error as a sentence, without the config or the arguments that it quotes."""
    # A Lambda that lacks a name is reported as one whose shape cannot be inferred.
    chain = reachable([error], lambda outer: filter(None, [outer.__context__]))
    error = next((inner for inner in chain if isinstance(inner, NameError)), error)
    innermost = _BOLD.sub("", str(error)).rpartition("Exception encountered: ")[2]
    return one_line(Exception(_DUMP.sub("", innermost))).rstrip(".") + "."
