import pytest

from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ("0-2,7", [0, 1, 2, 7]),
        (" 1 - 2 , 4 5", [1, 2, 4, 5]),
        ("8-", [8, 9]),
        (3, [3]),
        ([1, "3-4"], [1, 3, 4]),
        ("event000000005-event000000006", [5, 6]),
    ],
)
def test_spellings(choice, chosen):
    ranges = EventRanges.parse(choice)
    assert [number for number in range(10) if number in ranges] == chosen
    assert EventRanges.parse(str(ranges)) == ranges


@pytest.mark.parametrize("text", ["", "a", "-3", "1,,2", "1-2-3", "1.5", "7-3"])
def test_mistakes_are_refused(text):
    with pytest.raises(ConfigError, match="write"):
        EventRanges.parse(text)


def test_numbers_are_joined_into_ranges():
    assert (str(EventRanges.of([7, 2, 0, 1, 9, 10])), str(EventRanges.of([]))) == ("0-2,7,9-10", "")
