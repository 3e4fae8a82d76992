import numpy as np

from export_sdk.feeds.spool import Spool


def test_what_is_added_after_a_cut_takes_the_place_of_what_was_cut():
    spool = Spool({"x": np.full(size, size)} for size in (3, 50, 7))
    spool.keep_first(1)
    spool.append({"x": np.full(2, 2)})
    assert [item["x"].tolist() for item in spool] == [[3, 3, 3], [2, 2]]
