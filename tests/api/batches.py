"""A batch's file, and what became of its bundles."""

import json


def batch_file(folder, models, **shared):
    document = {"out_dir": "out", "dlc": False, "sample_count": 2, **shared, "models": models}
    (folder / "batch.json").write_text(json.dumps(document))
    return folder / "batch.json"


def outcomes(result):
    return [entry.outcome for entry in result.entries]
