"""Seconds that wait for the API server go to those who held while they passed, and to no one else."""

from otel_dra.allocation import ledger_format
from otel_dra.model.readings import GpuReading
from tests.support.ledger import Books, api, board, claim, pod, result, running

A, B = (pod(name, claim(name, "gpu-0")) for name in "ab")
WATCHER = pod("watcher", claim("all", "gpu-0"))


def says(holders, watchers=()):
    claims = {name: [result("gpu-0")] for name in holders}
    return api(claims | {name: [result("gpu-0", admin_access=True)] for name in watchers}, pods_live=False)


def test_a_holder_that_joins_during_the_wait_gets_nothing_of_the_time_before():
    books = Books(pods=[A, WATCHER], api=says("a")).step(60)
    books.step(0, pods=[A, B, WATCHER], api=says("ab")).step(12).step(0, api=says("ab", ["all"]))
    assert books.booked() == {("a", "idle"): 66, ("b", "idle"): 6}


def test_a_claim_that_joins_the_doubt_gets_nothing_of_the_time_before():
    books = Books(pods=[A, WATCHER], api=says("a")).step(60)
    books.step(0, pods=[A, B, WATCHER]).step(12).step(0, api=says("ab", ["all"]))
    assert books.booked() == {("a", "idle"): 66, ("b", "idle"): 6}


def test_a_long_wait_takes_no_more_room_than_a_short_one():
    def stored():
        return len(ledger_format.LedgerWriter().records(books.ledger)[ledger_format.FIGURES])

    books = Books([GpuReading(board(0), 0.5)], pods=[A, WATCHER], containers=running("a", "watcher")).step()
    short = stored()
    for _ in range(20):
        books.step()
    assert stored() == short
