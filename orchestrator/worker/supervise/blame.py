"""Decides when a host is killed, and who pays for its death. A body in a shared process cannot be killed alone."""

import logging
import time
from collections.abc import Iterator, Sequence

from orchestrator.engine import endings
from orchestrator.engine.endings import Ending, Stop
from orchestrator.runner.slot import Slot
from orchestrator.worker.supervise.board import LONG_STEP, STUCK, Post

logger = logging.getLogger(__name__)

LONGEST_BLOCK = 10.0
SPLIT = 4
"""A crowd of suspects that crashes is split into so many."""
LARGEST_CROWD_OF_VICTIMS = 64


def quieter_than(crowd: int) -> int:
    """For a body that is handed back through a neighbour's fault. After four such moves, it runs alone."""
    return max(crowd // SPLIT, 1) if 0 < crowd <= LARGEST_CROWD_OF_VICTIMS else LARGEST_CROWD_OF_VICTIMS


def all_of(slots: Sequence[Slot], stop: Stop) -> None:
    for slot in slots:
        if slot.is_supervised:
            slot.is_culprit, slot.stop = True, slot.stop or stop


def must_die(post: Post, slots: Sequence[Slot], running: Sequence[Slot], grace: float) -> bool:
    """Asks a body that blocks the loop to stop, and dooms the process of one that has outlasted its grace."""
    now, stepping = time.monotonic(), post.stepping
    blocker = slots[stepping - 1] if stepping and now > post.step_began + LONG_STEP else None
    is_frozen = now > post.thread_ticked_at + STUCK  # somebody holds the GIL
    is_stuck = bool(blocker) or post.loop_is_stuck()
    overdue = [slot for slot in running if slot.stop and now >= slot.asked_at + grace]
    is_intolerable = len(running) > 1 and is_stuck and now > post.loop_ticked_at + LONGEST_BLOCK
    culprits = [
        slot
        for slot in overdue
        if len(running) == 1 or slot is blocker or not (is_frozen if slot.on_a_thread else is_stuck)
    ]
    is_holding_up = is_intolerable or len(overdue) > len(culprits)
    if blocker and is_holding_up and not blocker.stop:
        blocker.asked_at, blocker.stop = now, Stop.BLOCKING
        post.stops_asked += 1
    if not (culprits or (is_holding_up and not blocker)):
        post.doomed_at = 0
        return False
    if post.is_shared and not post.doomed_at:
        post.doomed_at, post.admits = now, False
        logger.error("A shared process is closed, and will be killed: %s has not stopped in time.", _named(culprits))
    if now < post.doomed_at + grace and post.running > len(culprits) and not (blocker and blocker in culprits):
        return False
    all_of(culprits, Stop.NONE)
    return True


def endings_of(post: Post, slots: Sequence[Slot]) -> Iterator[tuple[Slot, Ending]]:
    """After its death. Only a body that is known to be at fault, or that ran alone, spends anything."""
    taken = [slot for slot in slots if slot.fence]
    running = [slot for slot in taken if slot.is_supervised]
    had_one_slot = not post.is_shared or post.crowd == 1
    culprits = taken if had_one_slot else [slot for slot in running if slot.is_culprit or len(running) == 1]
    suspects = [] if culprits else running
    if suspects and post.stepping and not any(slot.on_a_thread for slot in running):
        suspects = [slots[post.stepping - 1]]
    crowd = 1
    while crowd * SPLIT < len(suspects):
        crowd *= SPLIT
    cause = f"its process ended because of {_named(culprits)}" if culprits else "the process that it shared died"
    if suspects:
        message = "A shared process died. Its %s tasks are handed back, %s of them as suspects."
        logger.warning(message, len(taken), len(suspects))
    guilty, suspected = ({slot.fence for slot in each} for each in (culprits, suspects))
    has_victims = not culprits or any(map(_is_own_fault, culprits))
    for slot in taken:
        if slot.fence in guilty:
            ending = slot.stopped()
            ending.crowd = 1 if post.is_shared and _is_own_fault(slot) else None
        elif slot.fence in suspected:
            ending = endings.handed_back(cause, crowd=crowd)
        else:
            ending = endings.handed_back(cause, crowd=quieter_than(post.crowd) if has_victims else None)
        yield slot, ending


def _is_own_fault(culprit: Slot) -> bool:
    """As opposed to its worker's, which kills all its bodies when it stops or loses its lease."""
    return culprit.stop not in (Stop.LAPSE, Stop.FORCED) and bool(culprit.stop or not culprit.is_culprit)


def _named(slots: Sequence[Slot]) -> str:
    return ", ".join(f"task {slot.title.decode(errors='ignore')}" for slot in slots[:3]) or "a body"
