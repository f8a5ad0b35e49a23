"""Divides a worker's --io-slots and --io-threads among its shared processes."""

import math

from orchestrator.worker.supervise.board import Board, Post


def claim(board: Board, own: Post, running: int, on_threads: int, most: int) -> tuple[int, int]:
    """How many more this process may start, and how many of those on threads. They count as taken meanwhile."""
    slots, threads = board.plan.io_slots, board.plan.io_threads
    with board.counting():
        others = [post for post in board.shared_processes() if post is not own]
        free = slots - running - sum(post.claimed for post in others)
        free_threads = threads - on_threads - sum(post.threads_claimed for post in others)
        sharers = 1 + sum(post.admits and not (post.crowd or post.loop_is_stuck()) for post in others)
        if own.crowd:
            share, thread_share = own.crowd, threads
        else:
            parts = sharers * (2 if board.header.crowds_wanted > 1 else 1)  # waiting suspects get half
            share, thread_share = math.ceil(slots / parts), math.ceil(threads / parts)
        more = max(0, min(most, free, share - running))
        more_threads = max(0, min(more, free_threads, thread_share - on_threads))
        own.claimed, own.threads_claimed = running + more, on_threads + more_threads
    return more, more_threads
