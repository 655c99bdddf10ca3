"""Text as typed, converted. Each function raises `ValueError` with a message for the user."""

from typing import Final

from longpole.core.units import parse_duration
from longpole.frontends.pipeline.keys import FLAGS, HIGHEST_EXIT_CODE, JOINS
from longpole.frontends.pipeline.reader import shown

_MOST_DIGITS: Final = 18


def flag(text: str) -> bool:
    if (value := FLAGS.get(text.strip().lower())) is None:
        raise ValueError(f"must be true or false, not {shown(text)}")
    return value


def count(text: str) -> int:
    digits = text.strip().removesuffix(".0")  # Programs that write JSON may spell 2 so.
    if not (digits.isascii() and digits.isdigit()):
        raise ValueError(f"must be a whole number, 0 or more, not {shown(text)}")
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"{shown(text)} has more than the limit of {_MOST_DIGITS} digits")
    return int(digits)


def time_limit(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("must be more than 0; leave it out for no limit")
    return seconds


def join(text: str) -> str:
    if text not in JOINS:
        raise ValueError(f"must be {' or '.join(JOINS)}, not {shown(text)}")
    return text


def retry_cause(text: str) -> int | str:
    if text == "timeout":
        return text
    try:
        if 1 <= (code := count(text)) <= HIGHEST_EXIT_CODE:
            return code
    except ValueError:
        pass
    raise ValueError(f"takes exit codes from 1 to {HIGHEST_EXIT_CODE} and `timeout`, not {shown(text)}")
