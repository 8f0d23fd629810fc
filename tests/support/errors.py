"""Assertions on an error's stable code and on the values that its message must name, not on its wording."""

from contextlib import contextmanager

import pytest

from bernoullinet.errors import BernoulliError


def assert_names(message, *values):
    missing = [value for value in values if str(value) not in message]
    assert not missing, f"expected {missing} in: {message}"


@contextmanager
def raises_error(code, *values, **attributes):
    """Expect a `BernoulliError` with this code and these attributes, whose message names each of `values`."""
    with pytest.raises(BernoulliError) as raised:
        yield raised
    assert raised.value.code == code, str(raised.value)
    assert_names(str(raised.value), *values)
    assert {name: getattr(raised.value, name) for name in attributes} == attributes


def assert_problem(response, status, code, *values, **fields):
    """Check an HTTP problem document, and return it."""
    problem = response.json()
    assert (response.status_code, problem.get("code")) == (status, code), response.text
    assert_names(problem["detail"], *values)
    assert {name: problem.get(name) for name in fields} == fields
    return problem
