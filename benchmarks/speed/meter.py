"""meter.py OUTPUT COMMAND...: run a command, and print its wall and CPU seconds and peak megabytes.

A child process inherits its parent's peak memory, so this parent imports almost nothing.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    with Path(sys.argv[1]).open("wb") as output:
        start = time.perf_counter()
        status = subprocess.call(sys.argv[2:], stdout=output)
        wall_seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
    sys.exit(status)
