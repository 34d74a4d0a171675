"""However pauses overlap, the garbage collector ends up as the program left it."""

import gc
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilejit.hwinfo.collector import collector_paused

USUAL = (500, 9, 8)


@pytest.fixture(autouse=True)
def known_settings():
    threshold, enabled, interval = gc.get_threshold(), gc.isenabled(), sys.getswitchinterval()
    gc.set_threshold(*USUAL)
    gc.enable()
    yield gc.get_threshold()  # some Pythons ignore the last value
    gc.set_threshold(*threshold)
    (gc.enable if enabled else gc.disable)()
    sys.setswitchinterval(interval)


def test_nothing_is_collected_during_a_pause():
    gc.collect()
    with collector_paused():
        before = gc.get_stats()
        kept = [[] for _ in range(10_000)]
        assert gc.get_stats() == before and kept


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_pauses_end_in_any_order(known_settings, order):
    pauses = [collector_paused() for _ in order]
    for pause in pauses:
        pause.__enter__()
    for index in order:
        pauses[index].__exit__(None, None, None)
    assert gc.get_threshold() == known_settings and gc.isenabled()


def test_threads_and_errors(known_settings):
    def work(_):
        for _ in range(2000):
            with pytest.raises(KeyError), collector_paused():
                raise KeyError

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert gc.get_threshold() == known_settings and gc.isenabled()


@pytest.mark.parametrize(("before", "during"), list(itertools.product([gc.enable, gc.disable], repeat=2)))
def test_the_program_keeps_the_switch(before, during):
    before()
    with collector_paused():
        assert gc.isenabled() == (before is gc.enable)
        during()
    assert gc.isenabled() == (during is gc.enable)


@pytest.mark.parametrize("threshold", [0, 50, 10**6])
def test_the_program_keeps_its_threshold(threshold):
    with collector_paused():
        gc.set_threshold(threshold)
    with collector_paused():
        assert threshold == 50 or gc.get_threshold()[0] == threshold
    assert gc.get_threshold()[0] == threshold


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_does_not_inherit_a_pause():
    program = """
import gc, os
from tilejit.hwinfo.collector import collector_paused
usual = gc.get_threshold()
with collector_paused():
    if not os.fork():
        os._exit(gc.get_threshold() != usual)
    print(os.wait()[1])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "0\n"
