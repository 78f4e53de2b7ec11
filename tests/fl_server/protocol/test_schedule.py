import pytest

from fl_server.protocol.schedule import MAX_OFFERED, Demand, Queued, places
from testbed.toy import make_job


def queued(job_id, names=None, *, wants=None, can_go_on=True, under_way=False, in_round="", after=None):
    """Each site is one letter. Without `wants`, the job has not been offered."""
    job = make_job(clients={"names": list(names)} if names else {})
    demand = None if wants is None else Demand(set(wants), can_go_on, in_round)
    return Queued(job_id, job, under_way, demand, after)


def outcome(*queue, present="abcdef"):
    def words(place):
        if place.has_turn:
            return " without ".join(filter(None, ["runs", "".join(sorted(place.busy))]))
        if place.behind:
            return f"behind {place.behind}"
        return "offered" if place.is_offered else "unoffered"

    found = places(queue, set(present))
    return [words(found[own.job_id]) for own in queue]


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ([queued("1", "abc", wants="abc"), queued("2", "def", wants="def")], ["runs", "runs"]),
        ([queued("1", "abc", wants="abc"), queued("2", "cde", wants="cde")], ["runs", "behind 1"]),
        ([queued("1", wants="abcdef"), queued("2")], ["runs", "behind 1"]),
        ([queued("1", wants="ab", can_go_on=False), queued("2", wants="abcdef")], ["offered", "runs"]),
        ([queued("1", wants="abc"), queued("2", wants="def")], ["runs", "runs without abc"]),
        ([queued("1", wants="abcdef"), queued("2", wants="abcdef", under_way=True)], ["behind 2", "runs"]),
        (
            [queued("1", wants="", can_go_on=False), queued("2", after="1"), queued("3", wants="abc")],
            ["offered", "behind 1", "runs"],
        ),
        (
            [queued("1", "abc", wants="abc"), queued("2", wants="abcdef"), queued("3", "def", wants="def")],
            ["runs", "behind 1", "behind 2"],
        ),
        (
            [queued("1", wants="abcd", under_way=True), queued("2", wants="def", under_way=True, in_round="def")],
            ["runs without def", "runs without abc"],
        ),
    ],
    ids=[
        "other sites",
        "one site in common",
        "not even offered to busy sites",
        "a job that cannot start is passed",
        "each is refused by the other's sites",
        "a job that has passed is not stopped",
        "nothing passes the job whose model it needs",
        "small jobs do not starve a large one",
        "no site is taken from an open round",
    ],
)
def test_which_jobs_run(queue, expected):
    assert outcome(*queue) == expected


def test_with_no_site_there_only_the_first_for_each_site_is_offered():
    queue = [queued("1", "abc"), queued("2"), queued("3", "def")]
    assert outcome(*queue, present="") == ["offered", "behind 1", "offered"]


def test_few_jobs_are_held_in_memory():
    stuck = [queued(str(number), wants="", can_go_on=False) for number in range(MAX_OFFERED)]
    assert outcome(*stuck, queued("last"))[-1] == "behind 0"
    assert not places([*stuck, queued("last")], "abc")["last"].is_offered
