"""The module that runtime/bridge makes: what it does with arguments that do not fit its table."""

import pytest

import tcgd
from tcgd import _native

NO_TENSOR = None, -1, 0, 0, 0, 0, 0, (), (), 0


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("dtype", (), TypeError, r"dtype\(\) does not take 0 arguments"),
        ("dtype", ("float32", 1), TypeError, r"dtype\(\) does not take 2 arguments"),
        ("dtype", (b"float32",), TypeError, "str"),
        ("wants_ops", ("1",), TypeError, "integer"),
        ("wants_ops", (1 << 31,), TypeError, "does not take 2147483648 as argument 1"),
        ("mark", (0, -1), TypeError, "does not take -1 as argument 2"),
        ("point_count", (-1,), OverflowError, "negative"),
        ("candidates", ([1, 1 << 40],), TypeError, "as argument 1"),
        ("candidates", (1,), TypeError, "len"),
        ("memory_point", (0, "text"), TypeError, "bytes"),
        ("is_readable", (NO_TENSOR[:-1],), TypeError, "10 arguments"),
        ("is_readable", ((*NO_TENSOR[:-3], (2, 3), (1,), 0),), IndexError, "range"),
        ("flush_sums", ((),), TypeError, r"does not take \(\) as argument 1"),
        ("points_open", ("a\0b", 0), ValueError, "null"),
        ("points_open", ("nowhere\udcff", 0), tcgd.Error, r"nowhere\\xff"),
    ],
)
def test_an_argument_that_does_not_fit_raises(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(_native, name)(*arguments)


def test_text_is_passed_whole():
    assert _native.dtype("float32") >= 0
    assert _native.dtype("float32\0") == _native.dtype("float32\udcff") == -1


def test_dimensions_beyond_the_limit_are_not_read():
    address = 4096  # it is only checked against the storage
    described = None, _native.dtype("float32"), address, address, 4, 0, 0
    assert _native.is_readable((*described, (1,) * 32, (1,) * 32, 0))
    assert not _native.is_readable((*described, (1,) * 5000, (1,) * 5000, 0))
