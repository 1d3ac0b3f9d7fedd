"""Stands in for a terminal assistant: bracketed paste, a busy state, and an Enter that can get lost.

It appends each message to the file `heard`, and stays busy while the file `busy` exists.
"""

import json
import os
import select
import termios
import tty
from pathlib import Path

tty.setraw(0)
while True:
    os.write(1, b"\r\nworking\r\n")
    while Path("busy").exists():
        select.select([], [], [], 0.05)
    termios.tcflush(0, termios.TCIFLUSH)  # what arrived meanwhile is lost
    os.write(1, "\x1b[?2004h❯ ".encode())
    typed = b""
    while b"\x1b[201~" not in typed:
        typed += os.read(0, 65536)
    os.write(1, b"[pasted]")
    if Path("deaf").exists():
        os.read(0, 1)
    while os.read(0, 1) != b"\r":
        pass
    with Path("heard").open("a") as heard:
        print(json.dumps(typed.partition(b"\x1b[200~")[2].partition(b"\x1b[201~")[0].decode()), file=heard)
