"""Run shell commands at the same time, and print the seconds and the summed peak megabytes.

It is a process of its own because a child's peak memory starts at its parent's size.
"""

import os
import sys
import time

start = time.perf_counter()
jobs = [
    os.posix_spawnp(
        "bash",
        ["bash", "-eo", "pipefail", "-c", line],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)],
    )
    for line in sys.argv[1:]
]
ends = [os.wait4(job, 0) for job in jobs]
print(time.perf_counter() - start, sum(usage.ru_maxrss for _, _, usage in ends) / 1024)
sys.exit(any(status for _, status, _ in ends))
