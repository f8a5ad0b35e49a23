"""Each change to a library's insides, and each use of its private names, with the reason why no hook will do.

Only workers, schedulers and `orchestrator.testing` import these. `tests/test_patches.py` checks what each assumes.
"""
