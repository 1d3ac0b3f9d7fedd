"""The manual's links lead somewhere, the commands that it shows exist, and its example files work."""

import re

import click
import pytest

from madang.cli.main import cli
from madang.flows.files import read_plan
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_somewhere(page):
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


@each_page
def test_the_source_files_that_it_names_exist(page):
    source = ROOT / "src/madang"
    packages = "|".join(folder.name for folder in source.iterdir() if (folder / "__init__.py").exists())
    text = page.read_text(encoding="utf-8")
    named = re.findall(rf"`((?:{packages}|tests)/[\w/]+\.(?:py|js))`", text)
    assert [path for path in named if not (source / path).exists() and not (ROOT / path).exists()] == []


def test_every_page_is_linked_from_another():
    assert set(PAGES) - {to for page in PAGES for to, _ in links(page) if to != page} == set()


@each_page
def test_the_commands_and_flags_that_it_shows_exist(page):
    unknown = []
    for line in re.findall(r"(?:^|`)madang ([a-z][^`\n#|]*)", page.read_text(encoding="utf-8"), re.M):
        command, words = cli, re.sub(r"\"[^\"]*\"|'[^']*'", "", line).split()
        while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
            command = command.get_command(click.Context(command), words.pop(0))
        flags = {flag for each in getattr(command, "params", ()) for flag in each.opts + each.secondary_opts}
        if not command or set(re.findall(r"--[a-z][a-z-]*", " ".join(words))) - flags - {"--help"}:
            unknown.append(line)
    assert unknown == []


def example(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)[number]


def test_the_flow_example_is_valid(house):
    assert set(read_plan(house.write("flows/release.yaml", example("flows.md", "yaml"))).inputs) == {
        "version",
        "language",
    }


async def test_the_hook_example_refuses_a_forced_push(house):
    (folder := house.home.path / "hooks/no-force-push").mkdir(parents=True)
    (folder / "HOOK.md").write_text(example("hooks.md", "markdown"))
    (folder / "handler.py").write_text(example("hooks.md", "python"))
    await house.start()
    await house.say('[[tool exec {"command": "echo push --force"}]]')
    assert "Ask the owner to force-push by hand." in house.model.requests[-1].tool_results[-1]


async def test_the_plugin_pages_example_passes(tmp_path):
    names = {}
    exec(example("plugins.md", "python", 1), names)
    await names["test_an_agent_reads_its_notes"](tmp_path)
