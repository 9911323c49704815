import itertools

import pytest

from tds import _native
from tds._frameworks.names import pool_name, priority_word, queue_name


@pytest.mark.parametrize(
    "queue", ["mail.bulk", "mail@2Ebulk", "é", "a b", "_unrouted", "@@41.", "eu:a@b-c_d"]
)
def test_a_queue_is_a_valid_pool_from_which_its_name_can_be_read(queue):
    pool = pool_name(queue)
    _native.check_pool(pool)
    assert queue_name(pool) == queue


def test_valid_names_stay_and_long_ones_stay_apart():
    assert pool_name("eu:a@b-c_d") == "eu:a@b-c_d"
    long = [pool_name("q" * 100 + end) for end in "ab"]
    assert long[0] != long[1] and {len(it) for it in long} == {64}


@pytest.mark.parametrize(
    ("highest", "usual"), list(itertools.product([None, 1, 9, 255], [None, 1, 5]))
)
def test_priorities_keep_their_order(highest, usual):
    ranks = [
        ["low", "default", "high"].index(priority_word(it, highest, usual)) for it in range(256)
    ]
    assert ranks == sorted(ranks) and ranks[0] < ranks[-1]
    assert priority_word(None, highest, usual) == priority_word(usual or 0, highest, usual)
