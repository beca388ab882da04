"""Run a command and measure it: python meter.py FOLDER SECONDS COMMAND...

Its output goes to FOLDER/output and is then printed; its times and peak memory go to FOLDER/usage.json.
This is a process of its own, with few imports, because a child's peak memory starts at its parent's.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress


def main(folder: str, seconds: float, command: list[str]) -> int:
    with open(os.path.join(folder, "output"), "w+b") as output:
        redirect = [(os.POSIX_SPAWN_DUP2, output.fileno(), stream) for stream in (1, 2)]
        began = time.monotonic()
        child = os.posix_spawnp(command[0], command, os.environ, file_actions=redirect)

        def stop(*_: object) -> None:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)

        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        _, status, usage = os.wait4(child, 0)
        elapsed = time.monotonic() - began
        signal.setitimer(signal.ITIMER_REAL, 0)
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        measured = {"process_seconds": elapsed, "memory_mb": megabytes, "stopped": elapsed >= seconds}
        with open(os.path.join(folder, "usage.json"), "w", encoding="utf-8") as file:
            json.dump(measured, file)
        output.seek(0)
        sys.stdout.buffer.write(output.read())
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], float(sys.argv[2]), sys.argv[3:]))
