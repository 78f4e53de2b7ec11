import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testbed.faults.parsers import PARSERS

_AWKWARD = [
    b"",
    b"\xff" * 9,
    b"\0" * 4,
    b"\xf0\x7f",
    b"9" * 400,
    b"[" * 500,
    b"nan",
    b"1e999",
    b"-1",
    b"\\ud800",
    b"? ",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(-1, 8), st.binary(max_size=4) | st.sampled_from(_AWKWARD)), max_size=3
)


def edited(content, edits):
    """A removal of -1 overwrites, so that lengths stay true and the edit reaches what lies behind them."""
    for where, removed, added in edits:
        at = int(where * len(content))
        content = content[:at] + added + content[at + (len(added) if removed < 0 else removed) :]
    return content


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_takes_what_is_well_formed_and_refuses_the_rest_clearly_in_little_memory(name):
    parser = PARSERS[name]()
    assert all(map(parser, parser.examples))

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.builds(edited, st.sampled_from(parser.examples), EDITS) | st.binary(max_size=64))
    def check(content):
        tracemalloc.start()
        try:
            parser(content)
            assert tracemalloc.get_traced_memory()[1] < 64 << 20
        finally:
            tracemalloc.stop()

    check()
