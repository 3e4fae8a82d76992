"""Samples from NumPy arrays: which array feeds which input, and how it splits into samples."""

import math
import re
from collections.abc import Mapping, Sequence

from export_sdk.errors import InputError, listed
from export_sdk.feeds.fitting import Item, check_count, find_input, input_shape, same_layout, squeezed
from export_sdk.feeds.stored import StoredArray
from export_sdk.records import Endpoint

# Keys made of these words name no input in particular, as in numpy.savez's arr_0 or a data set's x_test.
_GENERAL_KEY = re.compile(
    r"(arr_0|x|images?|imgs?|data|samples?|inputs?|features?|test|val|train|calib|calibration|_)+"
)


def array_items(array: StoredArray, endpoint: Endpoint, name: str) -> list[Item]:
    array.check()
    given, shape = array.shape, input_shape(endpoint)

    def item(origin: str, row: int | None, part: tuple[int, ...]) -> Item:
        return Item(origin, lambda: array.read(row).reshape(part), is_row=part != shape)

    if given == shape:
        return [item(name, None, shape)]
    # A batch above 1 may also be given row by row.
    parts = [shape, shape[1:]] if shape and shape[0] > 1 else [shape]
    for part in parts:
        if given and same_layout(given[1:], part):
            check_count(given[0], repr(name))
            return [item(f"{name}[{row}]", row, part) for row in range(given[0])]
    for part in parts:
        if squeezed(given) == squeezed(part):
            return [item(name, None, part)]
    cause = f"{name!r} has the shape {list(given)}, but the input {endpoint.name!r} is {list(shape)}."
    raise InputError(cause, _shape_fix(given, shape))


def _shape_fix(given: tuple[int, ...], shape: tuple[int, ...]) -> str:
    if len(shape) == 4 and given[-3:] == (shape[3], *shape[1:3]):
        return "Is it NCHW, not NHWC? Move the channels last: numpy.moveaxis(array, -3, -1)."
    if len(shape) == 4 and given[-3:] == (*shape[2:], shape[1]):
        return "Is it NHWC, not NCHW? Move the channels first: numpy.moveaxis(array, -1, -3)."
    wanted = ", ".join(map(str, ["N", *(shape[1:] if shape[:1] == (1,) else shape)]))
    return f"Save N samples as [{wanted}], or give the input's shape with --input NAME:DIMS."


def array_at(arrays: Mapping[str, StoredArray], key: str, file: str) -> StoredArray:
    if key not in arrays:
        raise InputError(f"{file!r} has no array {key!r}.", f"It has {listed(list(arrays))}.")
    return arrays[key]


def choose_arrays(
    arrays: Mapping[str, StoredArray], inputs: Sequence[Endpoint], file: str, calibrating: bool
) -> dict[str, StoredArray]:
    """For each input's name, its array in a .npz file."""
    chosen: dict[str, StoredArray] = {}
    for key, array in arrays.items():
        endpoint = find_input(key, inputs) or find_input(key.removeprefix("in:"), inputs)
        if endpoint and chosen.setdefault(endpoint.name, array) is not array:
            cause = (
                f"{file!r} has two arrays for the input {endpoint.name!r}: {chosen[endpoint.name].key!r} and {key!r}."
            )
            raise InputError(cause, "Keep one of them.")
    if len(inputs) == 1 and not chosen and (general := _general_array(arrays, inputs[0], calibrating)):
        return {inputs[0].name: general}
    if missing := [endpoint.name for endpoint in inputs if endpoint.name not in chosen]:
        fix = "Key each array by its input's name" + (f", or choose one: {file}:KEY." if len(inputs) == 1 else ".")
        raise InputError(f"{file!r} has no array for {listed(missing)}; its keys are {listed(list(arrays))}.", fix)
    return chosen


def _general_array(arrays: Mapping[str, StoredArray], endpoint: Endpoint, calibrating: bool) -> StoredArray | None:
    """The one array that can be meant. A data set's calibration or training part serves only to calibrate."""
    found = [array for key, array in arrays.items() if len(key) < 40 and _GENERAL_KEY.fullmatch(key.lower())]
    if len(found) > 1:
        row = math.prod(input_shape(endpoint)[1:]) or 1
        found = [array for array in found if math.prod(array.shape) % row == 0]
    if len(found) > 1:
        found = [array for array in found if bool(re.search("calib|train", array.key.lower())) == calibrating]
    return found[0] if len(found) == 1 else None
