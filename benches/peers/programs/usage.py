"""Runs a command, and prints its seconds, its peak memory and the bytes that it wrote.

This is a small process of its own, since a peak counts that of the process that it was forked from.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\n{time.perf_counter() - started}", used.ru_maxrss * 1024, used.ru_oublock * 512, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
