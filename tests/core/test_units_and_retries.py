import pytest
from hypothesis import given, strategies as st

from longpole import CommandFailed, Retry, TaskTimeout
from longpole.core.retry import RetryPolicy
from longpole.core.units import format_duration, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (".5", 0.5), ("250ms", 0.25), ("4m", 240), ("1h30m", 5400), ("1h 30m", 5400)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(("text", "size"), [("4096", 4096), ("512MB", 512 * 10**6), ("1.5 GiB", 3 * 2**29)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "soon", "-1", "nan", "inf", "1e999", "1,5", "1:30", "4M5", "9" * 100])
@pytest.mark.parametrize("parse", [parse_duration, parse_size])
def test_what_is_not_an_amount_is_refused(parse, text):
    with pytest.raises(ValueError, match=r"is not a|limit"):
        parse(text)


@given(st.text("0123456789.eE-+ msdhKMGTiB_٣\0"))
def test_readers_give_an_amount_or_a_message(text):
    for parse in (parse_duration, parse_size):
        try:
            assert 0 <= parse(text) <= 2**60
        except ValueError as error:
            assert "is not a" in str(error) or "limit" in str(error)


@given(st.floats(0.01, 1e6))
def test_a_formatted_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)


def test_delays_double_within_a_quarter_either_way():
    policy, error = RetryPolicy(3, 2.0), OSError()
    assert [policy.next_delay(error, attempt, 0.5) for attempt in (1, 2, 3, 4)] == [2, 4, 8, None]
    assert (policy.next_delay(error, 1, 0), policy.next_delay(error, 1, 1)) == (1.5, 2.5)
    assert policy.next_delay(Retry(after=7), 1, 0) == 7


@pytest.mark.parametrize(
    ("on", "error", "retried"),
    [
        (None, AssertionError(), False),
        ((Exception,), AssertionError(), False),
        ((AssertionError,), AssertionError(), True),
        ((ConnectionError,), ConnectionResetError(), True),
        ((ConnectionError,), KeyError(), False),
        ((ConnectionError,), Retry(), True),
        ((75,), CommandFailed("", 75), True),
        ((75,), TaskTimeout(), False),
        (("timeout",), TaskTimeout(), True),
        ((TimeoutError,), TaskTimeout(), True),
    ],
)
def test_what_is_retried(on, error, retried):
    assert (RetryPolicy(1, 1, on).next_delay(error, 1, 0.5) is not None) == retried
