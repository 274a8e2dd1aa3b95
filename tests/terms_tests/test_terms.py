"""Terms as a value and as a file."""

import collections
import dataclasses
import re
import tomllib

import attrs
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import secure_agg as sa
from support import ROOT

INTEGERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
Pair = collections.namedtuple("Pair", "second first")
MODEL = {"w": np.zeros(2, np.float32), "n": 0}


@dataclasses.dataclass
class Record:
    y: object
    x: object


@attrs.define
class Attributes:
    only: object


@dataclasses.dataclass
class Tensor:
    value: object
    bound: dict


@st.composite
def tensors(draw):
    dtype = draw(st.sampled_from(INTEGERS + FLOATS))
    array = np.ones(draw(st.lists(st.integers(0, 3), max_size=3)), dtype)
    bound = st.fixed_dictionaries({"float_bound": st.floats(1, 1000)})
    if dtype in INTEGERS:
        ranges = {"max_input": (1, 2**40), "bitwidth": (2, 40), "modulus": (4, 2**40)}
        bound = st.one_of(
            st.just({}), *(st.fixed_dictionaries({k: st.integers(*r)}) for k, r in ranges.items())
        )
    return Tensor(array[()] if draw(st.booleans()) else array, draw(bound))


def containers(members):
    dicts = st.dictionaries(st.text(max_size=4) | st.integers(-2, 2), members, max_size=3)
    return st.one_of(
        dicts,
        dicts.map(collections.OrderedDict),
        st.lists(members, max_size=3),
        st.lists(members, max_size=3).map(tuple),
        st.builds(Pair, members, members),
        st.builds(Record, members, members),
        st.builds(Attributes, members),
    )


def each_tensor(function, tree):
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, dict):
        return type(tree)((key, each_tensor(function, x)) for key, x in tree.items())
    if isinstance(tree, Record):
        return Record(each_tensor(function, tree.y), each_tensor(function, tree.x))
    if isinstance(tree, Attributes):
        return Attributes(each_tensor(function, tree.only))
    members = [each_tensor(function, x) for x in tree]
    return Pair(*members) if isinstance(tree, Pair) else type(tree)(members)


def outline(value):
    """Containers, order, shapes and numbers, with a class of fields as the dict that it becomes."""
    if isinstance(value, Record | Attributes):
        value = vars(value) if isinstance(value, Record) else {"only": value.only}
    if isinstance(value, dict):
        return type(value), [(key, outline(x)) for key, x in value.items()]
    if isinstance(value, list | tuple):
        return getattr(value, "_fields", type(value)), [outline(x) for x in value]
    return isinstance(value, np.ndarray), value.shape, np.rint(np.float64(value)).tolist()


def run(terms, values):
    clients = {
        f"c{i}": sa.ClientRound(f"c{i}", lambda _, value=value: value)
        for i, value in enumerate(values)
    }
    server = sa.ServerRound(terms, list(clients))
    while server.result is None:
        for name, request in server.requests():
            server.receive(name, clients[name].answer(request))
        server.advance()
    return server.result


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("terms") / "terms.toml"


@settings(max_examples=80)
@given(tree=st.recursive(tensors(), containers, max_leaves=6))
def test_loaded_terms_sum_into_the_same_containers(tree, path):
    like, used = each_tensor(lambda x: x.value, tree), set()
    each_tensor(lambda x: used.update(x.bound), tree)
    bounds = {option: each_tensor(lambda x, o=option: x.bound.get(o), tree) for option in used}
    terms = sa.Terms(like, **bounds)
    terms.save(path)
    loaded = sa.Terms.load(path)
    assert (loaded, hash(loaded)) == (terms, hash(terms))
    assert str(loaded) == path.read_bytes().decode()

    def three(x):
        total = np.full(x.value.shape, 3)
        return total if isinstance(x.value, np.ndarray) else total[()]

    assert outline(run(loaded, [like] * 3).value) == outline(each_tensor(three, tree))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_the_file_names_each_dtype(dtype, path):
    sa.Terms(np.zeros((2, 3), dtype), float_bound=1).save(path)
    expected = {"path": [], "dtype": np.dtype(dtype).name, "shape": [2, 3]}
    assert tomllib.loads(str(sa.Terms.load(path)))["tensors"] == [expected]


@pytest.mark.parametrize(
    "options",
    [
        {"name": 'Zürich "Q3" \\ # [[tensors]]'},
        {"mean": True, "max_weight": 0.1, "clip": True, "precision_bits": 52},
        {"mean": True, "max_weight": 100, "whole_weights": True},
        {"max_input": 0},
        {"max_input": 2**64},
        {"bitwidth": 64},
        {"modulus": 2**63},
        {"float_bound": 1e-100},
        {"float_bound": np.float32(0.1)},
    ],
    ids=str,
)
def test_options_come_back_exactly(options, path):
    sa.Terms(MODEL, **{"float_bound": 8, **options}).save(path)
    loaded = sa.Terms.load(path)
    assert {name: getattr(loaded, name) for name in options} == options


def test_a_container_without_tensors_keeps_its_place(path):
    sa.Terms(Pair([], 0)).save(path)
    assert run(sa.Terms.load(path), [([], 1), ([], 2), ([], 4)]).value == ([], 7)


def test_a_dataclass_is_a_dict_in_a_file_and_clients_give_either(path):
    terms, values = sa.Terms(Record(0, 0)), [Record(1, 10), {"x": 20, "y": 2}, Record(3, 30)]
    terms.save(path)
    assert run(terms, values).value == Record(6, 60)
    assert run(sa.Terms.load(path), values).value == {"y": 6, "x": 60}


def test_terms_hold_no_values(path):
    private = sa.Terms({"w": np.float32([7.25, 6.125]), "n": 987654321}, float_bound=8)
    private.save(path)
    assert path.read_text() == str(sa.Terms(MODEL, float_bound=8))
    assert repr(private) == "Terms(<2 tensors>, float_bound=8.0)"
    assert tomllib.loads(path.read_text()) == {
        "format": "secure-agg-terms",
        "version": 1,
        "float_bound": 8,
        "tensors": [
            {"path": ["w"], "dtype": "float32", "shape": [2]},
            {"path": ["n"], "dtype": "int64", "shape": []},
        ],
    }


def test_other_spellings_of_the_same_terms_are_equal():
    spellings = [
        sa.Terms(MODEL, float_bound=8),
        sa.Terms({"n": np.int64(5), "w": np.ones(2, np.float32)}, float_bound=np.float32(8)),
        sa.Terms(collections.OrderedDict(MODEL), float_bound={"w": 8.0}, clip=0),
    ]
    assert len(set(spellings)) == 1


def test_every_difference_counts():
    changes = [
        {},
        {"like": {"w": np.zeros(3, np.float32), "n": 0}},
        {"like": {"w": np.zeros(2, np.float64), "n": 0}},
        {"like": {"v": MODEL["w"], "n": 0}},
        {"like": {"w": MODEL["w"]}},
        {"name": "x"},
        {"float_bound": 9},
        {"max_input": 8},
        {"bitwidth": 8},
        {"modulus": 8},
        {"clip": True},
        {"precision_bits": 20},
        {"mean": True},
        {"mean": True, "max_weight": 8},
        {"mean": True, "max_weight": 9},
        {"mean": True, "max_weight": 9, "whole_weights": True},
    ]
    every = [sa.Terms(**{"like": MODEL, "float_bound": 8, **change}) for change in changes]
    assert [every.count(terms) for terms in every] == [1] * len(changes)
    assert every[0] != str(every[0])


def test_terms_do_not_change():
    like, bounds = dict(MODEL), {"w": 8}
    terms = sa.Terms(like, float_bound=bounds)
    like["more"], bounds["w"] = 1, 9
    with pytest.raises(AttributeError):
        terms.float_bound = 9
    assert terms == sa.Terms(MODEL, float_bound=8)


def test_whole_weights_save_20_bits_a_value_and_refuse_a_fraction():
    def mean(weights, **options):
        terms = sa.Terms(np.zeros(8000), mean=True, float_bound=8, max_weight=100, **options)
        return run(terms, [sa.Weighted(np.full(8000, x), w) for x, w in enumerate(weights)])

    whole, real = mean([1, 1.0, 2], whole_weights=True), mean([1, 1, 2])
    assert whole.value == pytest.approx(1.25, abs=whole.report.error_bound)
    assert round((real.report.upload_bytes - whole.report.upload_bytes) / 1000) == 20
    with pytest.raises(sa.InputError, match="not a whole number") as caught:
        mean([1, 1.5, 2], whole_weights=True)
    assert caught.value.party == "c1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": None}, "like, value: expected booleans"),
        ({"like": {"w": "text"}}, "value['w']: expected booleans"),
        ({"float_bound": None}, "value['w']: floats need float_bound"),
        ({"float_bound": 0}, "float_bound must be a positive number"),
        ({"float_bound": {"v": 1}}, "the key 'v' is not expected"),
        ({"float_bound": {"w": [1, 2]}}, "must be one number"),
        ({"max_input": 1.5}, "max_input must be a whole number"),
        ({"max_input": 1, "modulus": 5}, "modulus cannot go with max_input"),
        ({"max_input": {"w": 1}}, "max_input cannot go with floats"),
        ({"name": "two\nlines"}, "invisible character U+000A"),
        ({"name": "no\xa0break"}, "invisible character U+00A0"),
        ({"name": "x" * 201}, "name must be text"),
        ({"mean": "false"}, "mean must be True or False"),
        ({"precision_bits": 53}, "precision_bits must be from 2 to 52"),
        ({"max_weight": 5}, "give mean=True"),
        ({"mean": True, "whole_weights": True}, "whole_weights needs max_weight"),
        ({"mean": True, "modulus": 5}, "are for sums"),
        ({"mean": True, "max_weight": 5, "max_input": 5}, "cannot go with weights"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(sa.InputError, match=re.escape(message)):
        sa.Terms(**{"like": MODEL, "float_bound": 8, **options})


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({(1, 2): 0}, "strings or integers"),
        ({True: 0}, "strings or integers"),
        ({"\udc80": 0}, "valid Unicode"),
    ],
)
def test_a_failed_save_leaves_the_old_file(like, message, path):
    path.write_text("old")
    with pytest.raises(sa.InputError, match=message):
        sa.Terms(like).save(path)
    assert path.read_text() == "old"


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(sa.InputError, match="cannot read .*absent"):
        sa.Terms.load(tmp_path / "absent")
    with pytest.raises(sa.InputError, match="cannot write .*absent"):
        sa.Terms(0).save(tmp_path / "absent" / "terms.toml")


FILE = """\
format = "secure-agg-terms"
version = 1
float_bound = 8
max_input = 100

[[tensors]]
path = ["w", 0]
dtype = "float32"
shape = [2]

[[tensors]]
path = ["n"]
dtype = "int64"
shape = []
"""
LIKE = {"w": [np.zeros(2, np.float32)], "n": 0}
END = "shape = []\n"


def edited(path, old, new):
    assert FILE.count(old) == 1
    path.write_text(FILE.replace(old, new))
    return sa.Terms.load(path)


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ("= 8\n", "= 8e0  # agreed in May\n", {}),
        ("= 100", "= 1_000", {"max_input": 1000}),
        ("= 8\n", "= 8\nmean = true\nname = 'x'\n", {"mean": True, "name": "x"}),
        ("[2]\n", "[2]\nfloat_bound = 2\n", {"float_bound": 2}),
        (END, END + "max_input = 7", {"max_input": 7}),
        (END, END + "modulus = 7", {"max_input": None, "modulus": 7}),
        (
            END,
            END + '[[tensors]]\npath = ["w", 1]\ndtype = "float64"\nshape = []\nfloat_bound = 1',
            {"like": {"w": [*LIKE["w"], 0.0], "n": 0}, "float_bound": {"w": [8, 1]}},
        ),
    ],
)
def test_an_edited_file_means_what_it_says(old, new, options, path):
    expected = sa.Terms(**{"like": LIKE, "float_bound": 8, "max_input": 100, **options})
    assert edited(path, old, new) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, path):
    path.write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    assert sa.Terms.load(path) == sa.Terms(LIKE, float_bound=8, max_input=100)


def test_a_lists_tensors_may_stand_in_any_order(path):
    first = '[[tensors]]\npath = ["w", 1]\ndtype = "int8"\nshape = []\n'
    terms = edited(path, "= 100\n", f"= 100\n{first}")
    value = {"w": [np.float32([1, 2]), np.int8(3)], "n": 4}
    total = run(terms, [value] * 3).value
    assert (total["w"][0].tolist(), total["w"][1], total["n"]) == ([3, 6], 9, 12)


def test_the_manuals_file(path):
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    path.write_text(re.search(r'format = "secure-agg-terms"[^`]*', page)[0])
    like = {"cases": np.int64([3, 4]), "costs": [np.float32(9.5)]}
    expected = sa.Terms(like, name="monthly totals", float_bound=1000, max_input=500)
    assert sa.Terms.load(path) == expected


CONTAINER = END + "[[containers]]\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-terms", "-roster", "but a secure-agg-roster file"),
        ("version = 1", "version = 3", "upgrade secure-agg"),
        ("version = 1", 'version = "1"', "without quotes"),
        ("= 8\n", "= 8,5\n", "line 3: not valid TOML"),
        ("float_bound", "flaot_bound", "unknown field 'flaot_bound'"),
        ("float_bound = 8\n", "", "floats need float_bound"),
        ("= 8\n", '= "8"\n', "float_bound must be a positive number"),
        ("= 8\n", "= nan\n", "float_bound must be a positive number"),
        ("= 8\n", "= [8]\n", "float_bound must be a positive number"),
        ("= 8\n", '= 8\nclip = "no"\n', "clip must be True or False"),
        ("= 100", "= 100.5", "max_input must be a whole number"),
        ("= 100", "= 100\nmodulus = 7", "modulus cannot go with max_input"),
        (FILE[FILE.index("[[") :], "", "no table headed [[tensors]]"),
        (END, END + "mean = true", "line 11: unknown field 'mean'"),
        (END, END + "float_bound = 5", "line 11: float_bound is no bound for a tensor of int64"),
        ("[2]\n", "[2]\nmodulus = 5\n", "line 6: modulus is no bound for a tensor of float32"),
        (END, END + "modulus = 5\nbitwidth = 5", "modulus cannot go with bitwidth"),
        (END, "", "line 11: the field 'shape' is missing"),
        ('"int64"', '"int"', "line 11: dtype must be one of"),
        ("[2]", "2", "line 6: shape must be a list"),
        ("[2]", "[-1]", "line 6: a size must be from 0"),
        ("[2]", "[2.0]", "line 6: a size must be a whole number"),
        ("[2]", f"[{2**30}, {2**30}]", "line 6: this shape is over the limit"),
        ("[2]", f"[{2**62}, 0]", "line 6: this shape is over the limit"),
        ('["n"]', '"n"', "line 11: path must be a list"),
        ('["n"]', "[true]", "line 11: path must be a list"),
        ('["n"]', str(["n"] * 33), "line 11: a path may have 32 parts"),
        ('["n"]', '["w", 0]', "line 11: the same path stands at"),
        ('["n"]', '["w"]', "line 11: this tensor's path is the start of another's"),
        ('["w", 0]', '["w", 1]', "line 6: the numbers in a list's paths must count up from 0"),
        (END, CONTAINER + 'path = ["w"]\nkind = "set"', "line 15: kind must be one of"),
        (END, CONTAINER + 'path = ["w"]\nkind = "named tuple"', "must be identifiers"),
        (END, CONTAINER + 'path = []\nkind = "dict"\nkeys = ["n"]', "keys must list each"),
        (END, CONTAINER + 'path = []\nkind = "dict"\nkeys = "nw"', "keys must list each"),
    ],
)
def test_a_mistake_in_a_file_is_named(old, new, message, path):
    with pytest.raises(sa.InputError, match=re.escape(message)) as caught:
        edited(path, old, new)
    assert str(caught.value).startswith(str(path))


def test_a_wrong_bound_is_refused_even_where_each_tensor_has_its_own(path):
    path.write_text(FILE.replace("= 100", "= -1") + "max_input = 7")
    with pytest.raises(sa.InputError, match="max_input must be from 0"):
        sa.Terms.load(path)


def test_a_name_is_the_same_in_either_spelling():
    assert sa.Terms(0, name="caf\u00e9") == sa.Terms(0, name="cafe\u0301")


@pytest.mark.parametrize("call", [sa.secure_sum, sa.secure_mean])
def test_terms_are_no_like(call):
    privacy = sa.Privacy(1, 1e-6, sensitivity=1)
    with pytest.raises(sa.InputError, match="give those as terms"):
        call([1, 2, 3], like=sa.Terms(0, max_input=9), privacy=privacy)
