"""Runs a command, and prints its seconds, its processor seconds, its peak memory and the bytes that it wrote.

This is a small process of its own, since a peak counts that of the process that it was forked from.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds = time.perf_counter() - started
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"\n{seconds}", used.ru_utime + used.ru_stime, peak, used.ru_oublock * 512, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
