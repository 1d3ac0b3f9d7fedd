"""Finds the programs that a skill's scripts and shell examples run."""

import re
from collections.abc import Iterator

# The shell's own words, and the utilities that every POSIX system has and that reach no network.
_EVERYWHERE = """
alias awk basename bash bc break case cat cd chmod cmp comm command continue cp cut date declare df diff dirname do done
du echo elif else env esac eval exec exit export expr false fi file find for function getopts grep gunzip gzip head
hostname id if in kill less let ln local ls mkdir mktemp mv od paste popd printf ps pushd pwd read readlink readonly
realpath return rm rmdir sed select seq set sh shift shopt sleep sort source stat tail tar tee test then time touch tr
trap true type umask uname uniq unset until wait wc which while whoami xargs
"""
_COMMON = frozenset(_EVERYWHERE.split())
_FENCE = re.compile(r"\s*(?:```+|~~~+)\s*(\w*)")
_SHELLS = ("bash", "sh", "shell", "zsh", "console")
_SHEBANG = re.compile(r"#!\s*(?:\S*/env\s+(?:-S\s+)?)?(?:\S*/)?([\w.-]+)")
_SPAWN = re.compile(
    r"\b(?:subprocess\.\w+|os\.system|os\.popen|execSync|execFile(?:Sync)?|spawn(?:Sync)?)"
    r"""\(\s*\[?\s*f?["'`]([a-z][\w.-]*)"""
)
_STRING = r"""'[^']*+'|"(?:[^"\\]|\\.)*+["]"""
_QUOTED = re.compile(r"(?<!\S)#[^\n]*|\\.|\$\{[^}\n]*+\}|\(\([^\n]*+|<[\w -]++>|" + _STRING, re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(\s*([a-z][\w.-]*)\s")
_HERE_DOCUMENT = re.compile(r"""<<-?[ \t]*["']?(\w+)["']?[^\n]*\n(.*?)^[ \t]*\1$""", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(
    r"(?:^[ \t]*(?:\$ )?|[|;&][ \t]*|\$\([ \t]*)"
    r"(?:(?:if|then|else|do|while|time|exec|nohup|!|[A-Za-z_]\w*=[^\s(]*)[ \t]+)*+"
    r"([a-z][\w.-]*+)(?![=(:/+\[]|[\w|*.-]*\)[ \t]*(?:$|\S.*;;))",
    re.MULTILINE,
)
_FUNCTION = re.compile(r"(?:^|;)[ \t]*(?:function[ \t]+([\w-]+)|([\w-]+)[ \t]*\(\))", re.MULTILINE)


def programs_in(name: str, text: str) -> Iterator[tuple[int, str]]:
    """Each program with the line that runs it."""
    shebang = _SHEBANG.match(text)
    found = [(1, shebang[1])] if shebang else []
    found += [(number, program) for number, line in enumerate(text.split("\n"), 1) for program in _SPAWN.findall(line)]
    if name.lower().endswith(".md"):
        found += (hit for first, block in _shell_blocks(text) for hit in _commands(block, first))
    elif name.endswith((".sh", ".bash", ".zsh")) or (shebang and shebang[1] in _SHELLS):
        found += _commands(text, 1)
    defined = {keyword or bare for keyword, bare in _FUNCTION.findall(text)}
    return ((line, program) for line, program in sorted(found) if program not in _COMMON and program not in defined)


def _shell_blocks(markdown: str) -> Iterator[tuple[int, str]]:
    lines = markdown.split("\n")
    language = None
    start = 0
    for number, line in enumerate([*lines, "```"]):
        if not (fence := _FENCE.match(line)):
            continue
        if language in _SHELLS:
            block = lines[start:number]
            prompted = any(text.lstrip().startswith("$ ") for text in block)  # then the other lines are output
            yield start + 1, "\n".join(text if not prompted or text.lstrip().startswith("$ ") else "" for text in block)
        language = fence[1].lower() if language is None else None
        start = number + 1


def _commands(script: str, first: int) -> Iterator[tuple[int, str]]:
    def blank(found: re.Match[str]) -> str:
        """Keeps the lines, and marks each that only continues another."""
        inner = "".join(f"$({name} " for name in _SUBSTITUTION.findall(found[0])) if found[0][0] == '"' else ""
        return f"_{inner}" + "\n_" * found[0].count("\n")

    script = _HERE_DOCUMENT.sub(lambda found: "\n" * found[0].count("\n"), script)
    for number, line in enumerate(_QUOTED.sub(blank, script).split("\n"), first):
        yield from ((number, program) for program in _COMMAND.findall(line[:2000]))
