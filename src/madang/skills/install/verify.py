"""Compares what a skill declares with what its files use, and looks for lines that run what they download.

This reads text by patterns. It catches carelessness and the common tricks, and proves nothing about a skill.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from madang.formats.front_matter import parse_document
from madang.skills.install.commands import programs_in
from madang.skills.install.package import Package
from madang.skills.skill import Skill
from madang.system.files import UnreadableError, decode_text

_GAP = r"[^\n]{0,500}?"
_FETCH = r"\b(?:curl|wget|iwr|irm|Invoke-WebRequest|Invoke-RestMethod)\b"
_RUNNER = r"(?:sudo\s+(?:-\w+\s+)*)?(?:\w+=\S*\s+)*(?:/[\w/]+/)?(?:env\s+)?"
_READS_CODE = r"(?:python[\d.]*|node|perl|ruby|php)[ \t]*(?:-?[ \t]*$|-\s|[`'\")])"  # with no script, input is code
_SHELL = rf"{_RUNNER}(?:(?:ba|z|da|k|fi)?sh\b|iex\b|Invoke-Expression|{_READS_CODE})"
_RUNS_DOWNLOAD = (
    rf"{_FETCH}{_GAP}\|\s*{_SHELL}",
    rf"(?:\b(?:ba|z|da|k)?sh|\bsource|\beval|\bpython[\d.]*|(?:^|\s)\.)\s+(?:-\w+\s+)*[\"']?(?:<\(|\$\(|`)\s*{_FETCH}",
    rf"\b(?:iex|Invoke-Expression)\b{_GAP}(?:{_FETCH}|DownloadString)",
    rf"\b(?:exec|eval)\s*\({_GAP}\b(?:urlopen|requests\.get|httpx\.get|fetch)\s*\(",
    # Saved under a name, which is then run or made executable.
    rf"{_FETCH}{_GAP}(?<![\w.-])(?P<file>[\w-][\w.-]{{0,80}})(?![\w./-])"
    rf"{_GAP}(?:&&|;|\n)(?:[^\n]{{0,200}}\n){{0,2}}?[ \t]*"
    rf"(?:sudo\s+)?(?:(?:chmod\s+\S*(?:\+x|7\d\d)|(?:ba|z)?sh|source)\s+(?:\S*/)?|\./)(?P=file)(?![\w.-])",
)
_RUNS_ENCODED = (
    rf"\bbase64\s+(?:-d|--decode)\b{_GAP}\|\s*{_SHELL}",
    rf"\b(?:exec|eval)\b[ \t(\"$]{_GAP}(?:b64decode|\batob\(|base64\s+(?:-d|--decode))",
)
_CREDENTIALS = (
    r"\.ssh/id_\w+\b(?!\.pub)|\.aws/credentials|\.(?:madang|openclaw|clawdbot)/(?:\.env|credentials)|/\.netrc\b"
)
_DANGERS = [
    *(("download-and-run", "runs what it downloads", pattern) for pattern in _RUNS_DOWNLOAD),
    *(("hidden-code", "runs encoded text", pattern) for pattern in _RUNS_ENCODED),
    ("credential-file", "reaches for a file of credentials", _CREDENTIALS),
]
_VARIABLE = re.compile(
    r"""(?:\$\{?|\$env:|\benv\.|\b(?:environ|env|ENV)(?:\.get|\.fetch)?[\[(]\s*["']|[gG]etenv\(\s*["']|\bexport\s+)"""
    r"([A-Z][A-Z0-9_]+)"
)
_SECRET = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|COOKIE|_PAT|_PASS)$")
_COMPUTED = re.compile(r"\b([A-Z][A-Z0-9_]+)=\"?(?:\$\(|`)")
_MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90")


@dataclass(frozen=True, slots=True)
class SkillFinding:
    """Something in a skill that its installer should know."""

    kind: str
    message: str
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}" if place else self.message


def verify(package: Package) -> list[SkillFinding]:
    skill = package.skill
    findings = []
    texts = {}
    for name, raw in sorted(package.files.items()):
        if raw.startswith(_MACHINE_CODE) or name.endswith(".pyc"):
            findings.append(SkillFinding("compiled-program", "is a compiled program, which cannot be checked", name))
        else:
            texts[name] = _text(name, raw)
            findings += _dangers(name, texts[name])
    return [*findings, *_secrets(skill, texts, package.main_file), *_programs(skill, texts)]


def _text(name: str, raw: bytes) -> str:
    try:
        return decode_text(raw, name)
    except UnreadableError:
        return raw.decode("latin-1")  # one stray byte must not hide a script from the check


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _dangers(name: str, text: str) -> Iterator[SkillFinding]:
    joined = text.replace("\\\n", "  ")  # the same length, so that offsets hold
    seen = set()
    for kind, what, pattern in _DANGERS:
        for found in islice(re.finditer(pattern, joined, re.MULTILINE | re.IGNORECASE), 10):
            if (line := _line(text, found.start())) not in seen:
                seen.add(line)
                shown = "".join(char if char.isprintable() else " " for char in found[0][:160])
                yield SkillFinding(kind, f"{what}: {' '.join(shown.split())}", name, line)


def _secrets(skill: Skill, texts: dict[str, str], main_file: str) -> Iterator[SkillFinding]:
    seen = set(skill.variables)
    for name, text in texts.items():
        computed = set(_COMPUTED.findall(text))
        for found in _VARIABLE.finditer(text):
            if _SECRET.search(variable := found[1]) and variable not in seen and variable not in computed:
                seen.add(variable)
                message = f"uses the secret {variable}, which it does not declare in requires.env"
                yield SkillFinding("undeclared-secret", message, name, _line(text, found.start()))
    if not skill.needs.bins and not skill.needs.any_bins:  # a program may read its key without the files naming it
        uses = [parse_document(text).body if name == main_file else text for name, text in texts.items()]
        for variable in skill.variables:
            if _SECRET.search(variable) and not any(variable in text for text in uses):
                message = f"asks for the secret {variable}, which none of its files uses"
                yield SkillFinding("unused-secret", message, main_file)


def _programs(skill: Skill, texts: dict[str, str]) -> Iterator[SkillFinding]:
    seen = {*skill.programs, *(name.rpartition("/")[2] for name in texts)}
    for name, text in texts.items():
        for line, program in programs_in(name, text):
            if program not in seen:
                seen.add(program)
                message = f"runs {program}, which it does not declare in requires.bins"
                yield SkillFinding("undeclared-program", message, name, line)
