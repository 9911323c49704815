"""Runs a command with a terminal as its input, on which the first argument is typed."""

import os
import pty
import subprocess
import sys

keyboard, terminal = pty.openpty()
os.write(keyboard, f"{sys.argv[1]}\n".encode())
sys.exit(subprocess.call(sys.argv[2:], stdin=terminal))
