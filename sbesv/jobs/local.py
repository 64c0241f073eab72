"""Running a job array on this machine."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from sbesv.jobs.array import JobArray, Task

# A job is a process group whose standard input is a pipe from the launcher. The pipe closes when the
# launcher is interrupted or dies, even by SIGKILL, and the job's watcher then ends the group.
_WATCHED = """\
{{ trap '' TERM; read -r; kill 0; sleep 5; kill -KILL 0; }} <&0 >/dev/null 2>&1 &
disown
trap : TERM
{script}
kill -KILL $!
"""


def share_cpus(cpus: int, jobs: int, threads: int | None) -> tuple[int, int]:
    """How many of `jobs` run at once, and the threads of each. Their product never exceeds `cpus`."""
    threads = min(threads or max(1, cpus // jobs), cpus)
    return min(jobs, cpus // threads), threads


def run(array: JobArray, at_once: int, threads: int) -> None:
    """Run every job, whether or not others fail."""
    tasks = array.tasks()
    for task in tasks:
        task.clear()
    watched, held = os.pipe()

    def run_task(task: Task) -> None:
        script = _WATCHED.format(script=task.script(threads))
        subprocess.run(["bash", "-c", script], stdin=watched, start_new_session=True)

    pool = ThreadPoolExecutor(at_once)
    try:
        list(pool.map(run_task, tasks))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        os.close(held)
        pool.shutdown()
        os.close(watched)
