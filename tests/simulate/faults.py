"""Faults that a run must survive. Each takes a function that runs it, and says whether the fault struck."""

import inspect
import os
import re
import signal
import sys
import time
from pathlib import Path

from ffengine import FFEngineError

NOBODY = 65534


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def interrupted(run, after):
    """Ctrl-C on entering or leaving the ``after``-th function that the run's own modules call."""
    left = [after]

    def count(frame, event, _):
        code = frame.f_code  # Python ignores an interrupt in a generator that is being closed
        if re.search(r"ffengine.simulate|files\.py", code.co_filename) and not code.co_flags & inspect.CO_GENERATOR:
            left[0] -= 1
            if not left[0]:
                raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        run()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def _in_child(action):
    if child := os.fork():
        return child
    status = 1
    try:
        action()
        status = 0
    except FFEngineError as error:
        status = 3 if "cannot write" in str(error) else 1
    finally:
        os._exit(status)


def _was_refused(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 3), "the run ended with something other than a message that it cannot write"
    return status == 3


def killed(run, seconds):
    child = _in_child(run)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def disk_full(run, size):
    """No file can grow past ``size`` bytes; the write that crosses it is cut short, as on a full disk."""
    import resource

    return _was_refused(_in_child(lambda: (resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)), run())))


def read_only(run, folder):
    def as_a_plain_user():
        if os.getuid() == 0:  # permissions do not bind root
            os.setuid(NOBODY)
        run()

    paths = [folder, *folder.iterdir()]
    modes = [path.stat().st_mode for path in paths]
    for path, mode in zip(paths, modes, strict=True):
        path.chmod(mode & ~0o222)
    try:
        return _was_refused(_in_child(as_a_plain_user))
    finally:
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode)


def assert_undamaged(folder, finished):
    """Every record that is there is one of the undisturbed run's, and every other file is whole."""
    for name, data in contents(folder).items():
        if name.startswith(("trajectory", "log", "species")):
            assert finished[name].startswith(data), name
        elif name != "restart.npz":
            assert data == finished[name], name


def assert_same(folder, finished):
    found = contents(folder)
    assert found.keys() == finished.keys()
    assert [name for name in found if found[name] != finished[name] and name != "restart.npz"] == []
