"""Runs a command in a terminal, presses q once it offers that, and prints what it drew."""

import contextlib
import os
import pty
import subprocess
import sys
import termios

keyboard, terminal = pty.openpty()
termios.tcsetwinsize(terminal, (24, 80))
modes = termios.tcgetattr(keyboard)
child = subprocess.Popen(sys.argv[1:], stdin=terminal, stdout=terminal, start_new_session=True)
os.close(terminal)

screen = b""
while b"q quits" not in screen:
    screen += os.read(keyboard, 4096)
os.write(keyboard, b"q")
# Reading fails once the command has closed the terminal.
with contextlib.suppress(OSError):
    while drawn := os.read(keyboard, 4096):
        screen += drawn

assert child.wait() == 0
assert termios.tcgetattr(keyboard) == modes, "the terminal was left in raw mode"
sys.stdout.buffer.write(screen)
