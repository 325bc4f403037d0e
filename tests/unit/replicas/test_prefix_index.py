import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lockgate.replicas.prefix_index import BLOCK_TOKENS, PrefixIndex, prefix_keys
from tests.support.replicas import ask, queue_for, ranks, text


def keys(ids, salt=None, adapter=None):
    return prefix_keys(ids, salt, adapter)


def index_of(*prompts, tokens=10**9):
    index = PrefixIndex()
    index.limit_tokens(tokens)
    for prompt in prompts:
        index.add(keys(prompt))
    return index


@settings(derandomize=True, max_examples=50, deadline=None)
@given(shared=st.integers(0, 5000), first=st.integers(1, 2000), second=st.integers(1, 2000))
def test_the_estimate_is_within_a_block_below_the_shared_prefix(shared, first, second):
    index = index_of(text(0, shared) + [1] * first)
    assert shared - BLOCK_TOKENS < index.cached_tokens(keys(text(0, shared) + [2] * second)) <= shared


def test_one_changed_token_ends_the_match_there():
    prompt = text(0, 100_000)
    changed = [*prompt[:200], prompt[200] + 1, *prompt[201:]]
    assert index_of(prompt).cached_tokens(keys(changed)) == 192


@pytest.mark.parametrize("other", [{"salt": "tenant"}, {"adapter": "tenant"}])
def test_other_tenants_and_adapters_share_no_prefix(other):
    assert index_of(text(0, 1024)).cached_tokens(keys(text(0, 1024), **other)) == 0


def test_it_forgets_what_the_engine_would_the_oldest_prompt_from_its_end():
    reused, oldest, newest = text(0, 1024), text(1, 1024), text(2, 1024)
    index = index_of(reused, oldest, reused, newest, tokens=2560)
    assert [index.cached_tokens(keys(prompt)) for prompt in (reused, oldest, newest)] == [1024, 512, 1024]


async def test_a_running_prompt_stays_however_old_and_a_later_one_that_has_ended_makes_way():
    (rank,) = ranks(1, cache_tokens=2560)
    queue = queue_for([rank], "round-robin")
    running, ended, newest = text(0, 1024), text(1, 1024), text(2, 1024)
    reservation = await (await ask(queue, running))
    reservation.start_candidates(1)
    for prompt in (ended, newest):
        (await (await ask(queue, prompt))).release()
    assert [rank.cache.cached_tokens(keys(prompt)) for prompt in (running, ended, newest)] == [1024, 512, 1024]


def test_running_prompts_do_not_grow_it_past_its_bound_and_keep_their_start():
    running = keys(text(0, 10_000))
    index = PrefixIndex(running=set(running))
    index.limit_tokens(2048)
    index.add(keys(text(1, 1024)))
    index.add(running)
    assert (index.cached_tokens(running), sum(tokens for _, tokens in index.snapshot())) == (2048, 2048)


def test_a_prompt_longer_than_the_cache_keeps_its_start():
    assert index_of(text(0, 10_000), tokens=2048).cached_tokens(keys(text(0, 10_000))) == 2048


def test_distinct_prompts_never_grow_it_past_its_bound():
    index, body = index_of(), text(0, 1024)
    index.limit_blocks(100)
    sizes = []
    for number in range(1000):
        index.add(keys([number, *body]))
        sizes.append(len(index.snapshot()))
    assert max(sizes) == 100


def test_a_peers_blocks_are_added_but_push_out_none_of_its_own():
    own, theirs = text(0, 1024), text(1, 1024)
    index = index_of(own, tokens=1536)
    index.restore(index_of(own, theirs).snapshot())
    assert [index.cached_tokens(keys(prompt)) for prompt in (own, theirs)] == [1024, 512]


def test_another_process_computes_the_same_keys():
    code = "from lockgate.replicas.prefix_index import prefix_keys as keys; print(keys(list(range(300)), 'salt', 'a'))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert printed.strip() == str(keys(list(range(300)), "salt", "a"))
