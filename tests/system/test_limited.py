import subprocess
import sys

import pytest

# Elsewhere than on macOS, this stands in for it: no limit on memory is enforced, and the peak is counted in bytes.
AS_ON_A_MAC = """
import re, resource, sys, threading, types
from madang.system.limited import limit_this_process

def usage(_):
    with open("/proc/self/status") as status:
        return types.SimpleNamespace(ru_maxrss=int(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1]) << 10)

if sys.platform != "darwin":
    sys.platform = "darwin"
    resource.setrlimit = lambda *_: None
    resource.getrusage = usage
limit_this_process(memory=60 << 20)
megabytes = int(sys.argv[1])
held = b"x" * (megabytes << 20)
if megabytes > 60:
    threading.Event().wait(30)
print("finished")
"""


@pytest.mark.parametrize(("megabytes", "ending"), [(1, (0, b"finished\n", b"")), (80, (1, b"", b""))])
def test_a_child_on_macos_is_ended_once_it_outgrows_its_memory(megabytes, ending):
    done = subprocess.run([sys.executable, "-c", AS_ON_A_MAC, str(megabytes)], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == ending
