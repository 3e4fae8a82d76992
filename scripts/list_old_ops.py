"""Write export_sdk/graph/passes/old_ops.json from the op registries of TensorFlow 1.15 and 1.6.

python scripts/list_old_ops.py PYTHON_WITH_1_15 PYTHON_WITH_1_6
"""

import json
import subprocess
import sys
from pathlib import Path

LISTING = """
import json, tensorflow
from tensorflow.python.framework import op_def_registry
print(json.dumps({name: [a.name for a in op.attr] for name, op in op_def_registry.get_registered_ops().items()}))
"""
TABLE = Path(__file__).resolve().parent.parent / "export_sdk" / "graph" / "passes" / "old_ops.json"


def registry(python: str) -> dict[str, list[str]]:
    return json.loads(subprocess.run([python, "-c", LISTING], check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    newer, older = map(registry, sys.argv[1:])
    table = {
        op: " ".join(attr if attr in older.get(op, attrs) else "+" + attr for attr in attrs)
        for op, attrs in sorted(newer.items())
        if not op.startswith("_")
    }
    TABLE.write_text(json.dumps(table, indent=0) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
