"""How `inspect --values` and `run` show a tensor."""

import numpy as np

from export_sdk.cli.output import safe
from export_sdk.inspection.values import TensorValues


def headline(tensor: TensorValues) -> str:
    figures = {"min": tensor.min, "max": tensor.max, "mean": tensor.mean, "std": tensor.std}
    parts = [safe(tensor.name), str(list(tensor.shape)), tensor.dtype]
    parts += [f"{label} {figure:.7g}" for label, figure in figures.items() if figure is not None]
    if tensor.flags:
        parts.append(f"WARNING: {', '.join(tensor.flags)}")
    return "  ".join(parts)


def with_values(tensor: TensorValues) -> str:
    """Axes of size 1 are left out, and a large tensor shows only its corners."""
    return f"{headline(tensor)}\n{np.array2string(tensor.values.squeeze(), max_line_width=120, threshold=1100)}"
