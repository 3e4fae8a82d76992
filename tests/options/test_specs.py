import pytest
from hypothesis import given
from hypothesis import strategies as st

from export_sdk.errors import InputError
from export_sdk.options.specs import InputSpec, parse_const, parse_input, parse_sized_inputs, parse_tensor


@pytest.mark.parametrize(
    "typed",
    [
        *("x:6,6,3", " x : 6, 6, 3 ", "x:6x6x3", "x:6X6X3", "x:6*6*3", "x:6 6 3", "x:[6, 6, 3]", "x:(6, 6, 3,)"),
        *("'x:6,6,3'", '"x:6,6,3"', "“x:6,6,3”", "x：６，6、3", "x:6×6×3"),
    ],
)
def test_a_shape_as_people_type_it(typed):
    assert parse_input(typed) == InputSpec("x", dims=(6, 6, 3))


@pytest.mark.parametrize(
    ("typed", "spec"),
    [
        ("a/b", InputSpec("a/b")),
        ("x:0", InputSpec("x", 0)),
        ("x:1", InputSpec("x", 1, (1,), ambiguous=True)),
        ("x:1:4", InputSpec("x", 1, (4,))),
        ("x:0:[]", InputSpec("x", 0, ())),
        ("x:None,?,-1,3", InputSpec("x", dims=(None, None, None, 3))),
        ("ids:1,128:INT32", InputSpec("ids", dims=(1, 128), dtype="int32")),
        ("ids:int32", InputSpec("ids", dtype="int32")),
    ],
)
def test_ports_open_sizes_and_types(typed, spec):
    assert parse_input(typed) == spec


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        *((typed, "is not understood") for typed in ("", ":1,2", "x:a:1,2", "x:0:1:2")),
        *((typed, "positive sizes") for typed in ("x:", "x:1,0", "x:1,-2", "x:1,,2", "x:1.5,2", "x:1,HEIGHT", "x:1,²")),
        ("x:100000,100000", "past the limit"),
        ("x:" + ",".join("1" * 33), "past the limit"),
    ],
)
def test_a_bad_input_is_refused_with_its_text(typed, words):
    with pytest.raises(InputError, match=words) as refusal:
        parse_input(typed)
    assert repr(typed) in refusal.value.cause and refusal.value.fix


@pytest.mark.parametrize("texts", [[], ["x"], ["x:1,2", "y:0"]])
def test_a_model_without_a_graph_needs_every_size(texts):
    assert parse_sized_inputs(["x:1,2"], "Why.") == [InputSpec("x", dims=(1, 2))]
    with pytest.raises(InputError, match="Why"):
        parse_sized_inputs(texts, "Why.")


def test_a_tensor_has_a_port_and_no_shape():
    assert [parse_tensor(typed) for typed in ("a/b", " y:2 ", "'y：0'")] == [("a/b", None), ("y", 2), ("y", 0)]
    for typed in ("", ":0", "y:1,10", "y:0:1", "y:-1"):
        with pytest.raises(InputError, match=r"--fetch .* is not understood"):
            parse_tensor(typed, "--fetch")


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *(("false", False), ("True", True), ("3", 3), ("1.", 1.0), ("-.5", -0.5), ("1E-3", 0.001), ("'1'", 1)),
        *(("1,2", [1, 2]), ("(1, 2)", [1, 2]), ("[[1],[2]]", [[1], [2]])),
    ],
)
def test_a_constant_as_people_type_it(typed, value):
    name, port, parsed = parse_const(f"flag:1 = {typed}")
    assert (name, port, repr(parsed.tolist())) == ("flag", 1, repr(value))


@pytest.mark.parametrize("typed", ["flag", "1", "flag=", "=1", "flag=off", "flag=null", "flag=[[1],[2,3]]", "flag={}"])
def test_a_bad_constant_is_refused(typed):
    with pytest.raises(InputError, match="--const"):
        parse_const(typed)


@given(st.text("x0123456789:,=[]() .-?e'：", max_size=12) | st.text(max_size=6))
def test_any_text_gives_a_name_or_an_input_error(typed):
    for name_in in (lambda: parse_input(typed).name, lambda: parse_tensor(typed)[0], lambda: parse_const(typed)[0]):
        try:
            name = name_in()
        except InputError as error:
            assert error.fix
        else:
            assert name and ":" not in name
