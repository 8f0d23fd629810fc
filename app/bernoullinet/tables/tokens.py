"""Kernel helpers that scan UTF-8 text for the tokens of JSON and CSV. Numbers need `EXACT_MATH`."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import jit_helper, trailing_zeros

ByteArray = NDArray[np.uint8]

QUOTE, BACKSLASH, COMMA, COLON, MINUS, PLUS, POINT, ZERO = b'"\\,:-+.0'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
SPACE, TAB, NEWLINE, CARRIAGE_RETURN = b" \t\n\r"
LOWER_E, UPPER_E = b"eE"
NULL, NAN = tuple(b"null"), tuple(b"NaN")

FAILED = -1  # sentinel offset
MAX_DIGITS = 19  # decimal digits that fit in a uint64
MAX_EXPONENT = 250  # within this bound, no product below overflows or underflows
MAX_EXACT_INTEGER, MAX_EXACT_EXPONENT = 2**53, 22  # a float64 is exact up to this integer, and this power of ten


def _compute_power_of_ten(exponent: int) -> tuple[float, float]:
    """Return the float nearest to 10^exponent and its residual. Python's integer division is correctly rounded."""
    numerator, denominator = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    float_numerator, float_denominator = (numerator / denominator).as_integer_ratio()
    return numerator / denominator, (numerator * float_denominator - float_numerator * denominator) / (
        denominator * float_denominator
    )


POWERS, POWER_RESIDUALS = np.array(
    [_compute_power_of_ten(exponent) for exponent in range(-MAX_EXPONENT, MAX_EXPONENT + 1)]
).T.copy()
INTEGER_POWERS = 10 ** np.arange(9, dtype=np.uint64)

EIGHT = np.uint64(8)
ASCII_ZEROS, NON_DIGIT_BIAS, HIGH_BITS = (np.uint64(0x0101010101010101 * byte) for byte in (ZERO, 0x80 - 10, 0x80))
MASK_2_DIGITS, MASK_4_DIGITS, MASK_8_DIGITS = map(
    np.uint64, (0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF)
)

jit_inline = partial(jit_helper, _nrt=False, forceinline=True)


@jit_inline
def get_byte(text: ByteArray, offset: int) -> int:
    """Return the byte at `offset`, or 0, which is never valid JSON, at FAILED or past the end."""
    return np.int64(text[np.uint64(offset)]) if np.uint64(offset) < np.uint64(len(text)) else 0  # type: ignore[return-value]


@jit_inline
def skip_space(text: ByteArray, offset: int) -> int:
    byte = get_byte(text, offset)
    while byte <= SPACE and byte in (SPACE, NEWLINE, CARRIAGE_RETURN, TAB):
        offset += 1
        byte = get_byte(text, offset)
    return offset


@jit_inline
def find_closing_quote(text: ByteArray, opening: int) -> int:
    offset = opening + 1
    while offset < len(text) and text[offset] != QUOTE:
        offset += 2 if text[offset] == BACKSLASH else 1
    return offset


@jit_inline
def matches_at(text: ByteArray, offset: int, word: Any) -> bool:
    matches = True
    for index in range(len(word)):
        matches &= get_byte(text, offset + index) == word[index]
    return matches


@jit_inline
def _parse_digits(text: ByteArray, offset: int, mantissa: Any) -> tuple[int, Any]:
    """Append a run of digits to `mantissa`, which wraps on overflow. Return the end offset and the mantissa."""
    digit = np.uint64(get_byte(text, offset) - ZERO)
    while digit < np.uint64(10):
        mantissa = mantissa * np.uint64(10) + digit
        offset += 1
        digit = np.uint64(get_byte(text, offset) - ZERO)
    return offset, mantissa


@jit_inline
def _parse_digits_swar(text: ByteArray, offset: int, mantissa: Any) -> tuple[int, Any]:
    """Like `_parse_digits`, but with eight bytes per 64-bit word, so that no branch depends on the digit count."""
    count = EIGHT
    while count == EIGHT and offset + 8 <= len(text):
        word = np.uint64(0)
        for byte_index in range(8):
            word |= np.uint64(text[np.uint64(offset) + np.uint64(byte_index)]) << np.uint64(8 * byte_index)
        word ^= ASCII_ZEROS
        count = trailing_zeros(((word + NON_DIGIT_BIAS) | word) & HIGH_BITS) // EIGHT
        if count:
            word <<= EIGHT * (EIGHT - count)
            word = (word * np.uint64(10) + (word >> EIGHT)) & MASK_2_DIGITS
            word = (word * np.uint64(100) + (word >> np.uint64(16))) & MASK_4_DIGITS
            word = (word * np.uint64(10_000) + (word >> np.uint64(32))) & MASK_8_DIGITS
            mantissa = mantissa * INTEGER_POWERS[count] + word
            offset += np.int64(count)  # type: ignore[assignment]
    return _parse_digits(text, offset, mantissa) if count == EIGHT else (offset, mantissa)


@jit_inline
def _split_float(value: float) -> tuple[float, float]:
    """Split `value` into two 26-bit floats whose products are exact (Dekker's algorithm)."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


@jit_inline
def _round_to_float(mantissa: Any, exponent: int) -> float:
    """Return the float nearest to mantissa x 10^exponent, or inf for an integer above 2^53 or a near rounding tie."""
    value = float(mantissa)
    if mantissa <= np.uint64(MAX_EXACT_INTEGER) and abs(exponent) <= MAX_EXACT_EXPONENT:
        power = POWERS[MAX_EXPONENT + abs(exponent)]
        return value / power if exponent < 0 else value * power
    if exponent == 0:
        return np.inf  # it may be an identifier, which would lose digits as a float
    value_residual = float(np.int64(mantissa - np.uint64(value)))
    power = POWERS[MAX_EXPONENT + exponent]
    product = value * power
    a, b = _split_float(value)
    c, d = _split_float(power)
    residual = ((a * c - product) + a * d + b * c) + b * d
    residual += value * POWER_RESIDUALS[MAX_EXPONENT + exponent] + value_residual * power
    error_bound = product * 2.0**-100
    return product + residual if product + (residual + error_bound) == product + (residual - error_bound) else np.inf


@jit_inline
def parse_number(text: ByteArray, offset: int) -> tuple[int, float]:
    """Return a number's end offset and value. `null` and `NaN` are NaN, and one that cannot be rounded is inf."""
    negative = get_byte(text, offset) == MINUS
    first = offset + negative
    offset, mantissa = _parse_digits(text, first, np.uint64(0))
    count = offset - first
    if count == 0:
        if not negative and matches_at(text, offset, NULL):
            return offset + len(NULL), np.nan
        return (offset + len(NAN) if not negative and matches_at(text, offset, NAN) else FAILED), np.nan
    if count > 1 and get_byte(text, first) == ZERO:
        return FAILED, 0.0
    exponent = 0
    if get_byte(text, offset) == POINT:
        point = offset
        offset, mantissa = _parse_digits_swar(text, point + 1, mantissa)
        exponent = point + 1 - offset
        if exponent == 0:
            return FAILED, 0.0
        count -= exponent
        while count > MAX_DIGITS and get_byte(text, first) in (ZERO, POINT):  # leading zeros are not significant
            count -= get_byte(text, first) == ZERO
            first += 1
    if get_byte(text, offset) in (LOWER_E, UPPER_E):
        sign = get_byte(text, offset + 1)
        start = offset + 1 + (sign in (MINUS, PLUS))
        offset, exponent_digits = _parse_digits(text, start, np.uint64(0))
        if not 0 < offset - start < 5:
            return FAILED, 0.0
        exponent += -np.int64(exponent_digits) if sign == MINUS else np.int64(exponent_digits)  # type: ignore[assignment]
    if count > MAX_DIGITS or abs(exponent) > MAX_EXPONENT:
        return FAILED, 0.0
    value = _round_to_float(mantissa, exponent)
    return offset, (-value if negative else value)


@jit_inline
def skip_colon(text: ByteArray, closing_quote: int) -> int:
    colon = skip_space(text, closing_quote + 1)
    return skip_space(text, colon + 1) if get_byte(text, colon) == COLON else FAILED
