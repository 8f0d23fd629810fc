from bernoullinet.encoding.vocabulary import UNKNOWN_CODE, lookup_codes


def test_equal_copy_of_the_levels_is_compared_only_once():
    comparisons = []

    class CountingText(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return super().__eq__(other)

    copies = [tuple(CountingText(f"level {code}") for code in range(100)) for _ in range(2)]
    for values in copies * 5:
        assert lookup_codes(values, ["level 7", "other"]).tolist() == [7, UNKNOWN_CODE]
    assert len(comparisons) < 200
