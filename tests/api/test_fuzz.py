import pytest

from support.fuzz import Fuzzer

pytestmark = pytest.mark.long


def test_mutated_requests_and_files_cause_no_server_error(tmp_path):
    statuses, failures = Fuzzer(tmp_path / "models").run(cases=600)
    assert failures == []
    for counts in statuses.values():  # each target both accepts and rejects some mutations
        assert {status // 100 for status in counts} == {2, 4}
