"""A program that ties a command's life to another process: `lifeline.py OWNER_PID FOLDER COMMAND...`.

Nothing that a killed driver or worker started may go on running, and SIGKILL gives them no time to tidy up.
So the command runs in a process group of its own, which is killed, and FOLDER removed, when the owner is gone
or sends SIGTERM.
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil


def main(owner: int, folder: str, command: list[str]) -> int:
    with suppress(ValueError, OSError):  # large FEFF clusters overflow the default stack
        resource.setrlimit(resource.RLIMIT_STACK, (resource.getrlimit(resource.RLIMIT_STACK)[1],) * 2)
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the owner, which then stops us in order
    child = subprocess.Popen(command, start_new_session=True)

    def wait_for_child() -> None:
        child.wait()
        stopped.set()

    threading.Thread(target=wait_for_child, daemon=True).start()
    while not stopped.wait(0.2) and _alive(owner):
        pass
    cut_short = child.returncode is None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    if folder and (cut_short or not _alive(owner)):
        time.sleep(0.5)  # other lifelines may still be stopping what writes there
        shutil.rmtree(folder, ignore_errors=True)
    status = child.wait()
    if cut_short:
        return 128 + signal.SIGTERM
    return status if status >= 0 else 128 - status  # a signal, as a shell reports it


def _alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
