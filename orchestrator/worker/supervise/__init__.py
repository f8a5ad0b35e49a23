"""Keeps bodies from outliving their right to run.

    worker (`standby`) --- children and shared processes (`worker/hosts`), each the leader of a process group
        `--- supervisor --- threads: `watchdog`, `renewer`, `bookkeeper`. `blame` says who pays for a death.
                `--- a shell that kills the groups if all of the above die (`groups`)

They talk through shared memory (`board`), so a task costs no message and a heartbeat no system call.
"""
