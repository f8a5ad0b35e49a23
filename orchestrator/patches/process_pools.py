"""Tells the workers of a `ProcessPoolExecutor`, which serve many bodies, from a body's own subprocesses."""

import gc
from concurrent.futures import ProcessPoolExecutor


def all_pools() -> list[ProcessPoolExecutor]:
    kinds = ProcessPoolExecutor, *ProcessPoolExecutor.__subclasses__()
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def worker_pids() -> set[int]:
    return {pid for pool in all_pools() for pid in list(getattr(pool, "_processes", None) or ())}
