"""The arguments that make macOS's `sandbox-exec` confine a command as bubblewrap's mounts do."""

from collections.abc import Sequence

from madang.permissions.shell.sandbox import Mount

# Whatever is not named is denied: the network, Unix sockets, Apple events, the keychain, launching apps, and the
# sysctl that shows another process's variables.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-map-executable file-read-metadata ipc-posix-sem)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.usrstack64" "kern.version" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom")
  (subpath "/usr") (subpath "/bin") (subpath "/sbin") (subpath "/nix/store")
  (subpath "/System/Library") (subpath "/System/Cryptexes") (subpath "/System/Volumes/Preboot/Cryptexes")
  (subpath "/Library/Apple") (subpath "/Library/Developer") (subpath "/Library/Frameworks") (subpath "/Library/Fonts")
  (subpath "/Applications/Xcode.app") (subpath "/private/var/select") (subpath "/private/var/db/dyld")
  (subpath "/private/var/db/timezone") (subpath "/private/etc/ssl") (literal "/private/etc/localtime"))
(deny file-read* (subpath "/usr/local/var") (subpath "/usr/local/etc"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (subpath "/dev/fd"))
(allow file-ioctl (literal "/dev/tty") (regex #"^/dev/ttys[0-9]+$"))"""
_RULES = {
    "rw": "(allow file-read* file-write* (subpath {0}))\n(deny file-write-unlink (literal {0}))",
    "ro": "(allow file-read* (subpath {0}))\n(deny file-write* (subpath {0}))",
    "hidden": "(deny file-read* file-write* (subpath {0}))",
}


def seatbelt(mounts: Sequence[Mount]) -> list[str]:
    """The last rule that fits decides, so outer folders come first. Paths are parameters, and so need no quoting."""
    rules = [_RULES[mount.mode].format(f'(param "P{number}")') for number, mount in enumerate(mounts)]
    paths = [f"-DP{number}={mount.inside}" for number, mount in enumerate(mounts)]
    return ["-p", "\n".join([_BASE, *rules]), *paths, "--"]
