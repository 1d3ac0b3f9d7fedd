import json
import os
import random
import shutil
import subprocess

import pytest

from madang.config.schema.tools import ProgramRule
from madang.permissions.shell.allowlist import CommandEnvironment, miss
from madang.permissions.shell.parsing import NotPlainError, parse

RULES = [
    "ls",
    "echo",
    "printf",
    "find",
    "env",
    "git status",
    "python3",
    "python3 -m pytest",
    "scripts/*.sh",
    ProgramRule(pattern="cat", argPattern=r"[\w.]+\.md"),
]


@pytest.fixture
def around(tmp_path):
    programs, work = tmp_path / "bin", tmp_path / "work"
    for folder in (programs, work / "sub", work / "scripts"):
        folder.mkdir(parents=True)
    names = ["ls", "echo", "printf", "find", "env", "git", "python3", "cat", "touch", "head", "wc", "eval"]
    for path in (*(programs / name for name in names), work / "ls", work / "scripts/go.sh"):
        path.touch(0o755)
    (work / "away").symlink_to(tmp_path)
    return CommandEnvironment(work, {"PATH": str(programs), "HOME": str(tmp_path)}, work, [work])


@pytest.mark.parametrize(
    "line",
    [
        "ls",
        "ls -la *.md ~/notes",
        "git status --short && ls; echo done\n",
        "echo 'a; $(touch x) > y' \"b | c\" d\\;e",
        "ls 2>&1 | head -n 5 | wc -l",
        "ls >/dev/null 2>/dev/null || echo 없음",
        "cd sub && git status",
        "python3 -m pytest -q",
        "./scripts/go.sh now",
        "cat README.md",
        "find . -name '*.md'",
        "~/bin/ls",
    ],
)
def test_plain_commands_of_listed_programs_pass(line, around):
    assert miss(line, RULES, around) is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("touch x", "not on the allowlist"),
        ("ls; touch x", "touch x"),
        ("ls\ntouch x", "touch x"),
        ("ls && touch x", "touch x"),
        ("ls || touch x", "touch x"),
        ("ls | touch x", "touch x"),
        ("ls & touch x", "background"),
        ("echo $(touch x)", "substitution"),
        ("echo `touch x`", "substitution"),
        ('echo "$(touch x)"', "substitution"),
        ("echo $HOME", "variable"),
        ("echo $'\\x41'", "variable"),
        ("echo a > x", "redirection"),
        ("echo a >> x", "redirection"),
        ("echo a >/dev/null/../x", "redirection"),
        ("echo a 2>&1x", "redirection"),
        ("ls <(touch x)", "redirection"),
        ("ls <<E\nE", "redirection"),
        ("(touch x)", "subshell"),
        ("echo {a,b}", "brace"),
        ("ls #'\ntouch x\n#'", "comment"),
        ("ls \\\n-l", "continued line"),
        ("ls\rtouch x", "control character"),
        ("ls 'open", "not closed"),
        ("ls &&", "missing program"),
        ("PATH=. ls", "assignment"),
        ("eval ls", "shell's own"),
        ("printf -v 'a[1]' x", "name a variable"),
        ("l? -l", "not spelled out"),
        ("./ls", "not on the allowlist"),
        ("git push", "not on the allowlist"),
        ("git -c a=b status", "not on the allowlist"),
        ("env touch x", "other code"),
        ("python3 -c 'print(1)'", "other code"),
        ("find . -delete", "other code"),
        ("find . -exec touch x ';'", "other code"),
        ("cat README.md /etc/passwd", "not on the allowlist"),
        ("ls | head notes.txt", "not on the allowlist"),
        ("ls | wc --files0-from=x", "not on the allowlist"),
        ("scripts/../ls", "not on the allowlist"),
        ("cd .. && ls", "cd"),
        ("cd away && ls", "cd"),
        ("cd sub && scripts/go.sh", "after a `cd`"),
        ("nonesuch", "not found"),
    ],
)
def test_everything_else_is_a_miss_that_names_its_cause(line, cause, around):
    assert cause in miss(line, RULES, around)


def test_a_program_that_the_agent_could_have_planted_does_not_pass_by_name(around):
    env = {"PATH": f".:{around.env['PATH']}"}
    assert miss("ls", RULES, CommandEnvironment(around.cwd, env, around.start, around.writable))


def test_bash_runs_exactly_what_the_parser_saw(tmp_path):
    """Random lines. MADANG_TEST_SHELL_LINES sets how many of those that parse are run."""
    log, programs, work = tmp_path / "log", tmp_path / "bin", tmp_path / "work"
    for folder in (programs, work, log):
        folder.mkdir()
    for name in ("a", "b"):
        (programs / name).write_text(f"#!/bin/sh\nprintf '%s\\0' {name} \"$@\" > {log}/$$\n")
        (programs / name).chmod(0o755)
    pieces = [*"ab ab   ''\"\"\\\\;|\n#$`&<>(){}=!-2한", " a ", " b ", "&&", "2>&1", ">/dev/null", "\\\n", "\t", "x="]
    chance, checked = random.Random(4), 0
    while checked < int(os.environ.get("MADANG_TEST_SHELL_LINES", "150")):
        line = "a " + "".join(chance.choices(pieces, k=chance.randint(3, 12)))
        try:
            commands = [command.words for command in parse(line)]
        except NotPlainError:
            continue
        if "||" in line or any(words[0] not in ("a", "b") for words in commands):
            continue
        argv = [shutil.which("bash") or "/bin/sh", "-c", "--", line]
        subprocess.run(argv, cwd=work, env={"PATH": str(programs)}, stdin=subprocess.DEVNULL, check=True)
        ran = [file.read_bytes().decode().split("\0")[:-1] for file in log.iterdir()]
        assert sorted(ran) == sorted(commands), json.dumps(line)
        assert not list(work.iterdir())
        for file in log.iterdir():
            file.unlink()
        checked += 1
