import sys

from bernoullinet.tables.column_types import MAX_IDENTIFIER_HEADER_LENGTH, is_identifier_header


def test_long_header_is_not_retained():
    name = "x" * MAX_IDENTIFIER_HEADER_LENGTH + "_id"
    reference_count = sys.getrefcount(name)
    assert is_identifier_header("person_id") and not is_identifier_header(name)
    assert sys.getrefcount(name) == reference_count
