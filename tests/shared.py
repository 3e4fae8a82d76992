"""Other people's models and data, which lie beside the checkout and may be absent."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
MODELS = SHARED / "models"

needs_shared = pytest.mark.skipif(not MODELS.is_dir(), reason="../shared, with the public models, is not here")


def model_index():
    index = MODELS / "index.json"
    return {model["name"]: model for model in json.loads(index.read_text("utf-8"))} if index.exists() else {}


def model_path(name):
    return MODELS / model_index()[name]["path"]
