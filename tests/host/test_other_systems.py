"""The host's code on macOS and Windows, as far as any system can show that."""

import subprocess
import sys

# The libraries are imported first, since they choose by the real system.
WITHOUT_LINUX = """
import importlib, os, pkgutil, signal, sys, toolchain

def import_all():
    found = pkgutil.walk_packages(toolchain.__path__, "toolchain.")
    names = [it.name for it in found if not it.name.startswith("toolchain.worker")]
    return [importlib.import_module(it) for it in names if not it.endswith("__main__")]

sys.modules["toolchain.worker"] = type(sys)("worker")
import_all()
for name in [it for it in sys.modules if it.startswith("toolchain.") and "worker" != it[10:]]:
    del sys.modules[name]
sys.modules |= dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"])
for name in "fork getgid getuid killpg sched_getaffinity statvfs sysconf uname O_PATH".split():
    vars(os).pop(name, None)
for name in "SIGALRM SIGHUP SIGKILL SIGPIPE pthread_kill setitimer".split():
    vars(signal).pop(name, None)
print(len(import_all()))
"""


def test_no_module_needs_linux_to_be_imported():
    assert int(subprocess.check_output([sys.executable, "-c", WITHOUT_LINUX])) > 100
