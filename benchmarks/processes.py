"""Wall time and peak memory of a command (Linux)."""

import re
import subprocess
import time
from pathlib import Path


def measure_command(*command: object, stdin: str = "") -> tuple[float, float]:
    """Run `command`, and return its seconds and its peak megabytes."""
    start = time.perf_counter()
    peak = 0
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, text=True, **redirections) as process:
        process.stdin.write(stdin)
        process.stdin.close()
        # The kernel's high-water mark is read while the process lives: getrusage would include this one's.
        while process.poll() is None:
            if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(match[1])
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command[:2]} failed with status {process.returncode}")
    return time.perf_counter() - start, peak * 1024 / 1e6
