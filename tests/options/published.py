"""The schemas as they are published."""

import json

from tests.shared import ROOT


def schema(name):
    return json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text("utf-8"))
