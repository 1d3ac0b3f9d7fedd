"""Opens a link in the user's browser."""

import os
import sys
import webbrowser


def open_in_browser(url: str) -> bool:
    """Blocks. With no screen it does nothing, as `webbrowser` would start a text browser."""
    has_screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return has_screen and webbrowser.open(url)
