"""Tools and chat commands that other packages bring."""

import subprocess
import sys

import pytest

from madang.config.tool_inventory import inventory
from madang.core.messages import Text, ToolIntent, ToolResult
from madang.provenance.context import ContextMarks
from madang.system import plugins
from madang.triggers.unattended import has_acted
from tests.support import ROOT
from tests.support.callers import Callers

IMPORTS = "from madang.core.commands import command\nfrom madang.tools.define import tool\n"


def a_tool(declaration):
    return f"{IMPORTS}@tool({declaration})\nasync def exported(ctx):\n    return 'from a plugin'"


def a_command(declaration, body="return 'from a plugin'"):
    return f"{IMPORTS}@command({declaration})\nasync def exported(input, rest):\n    {body}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts modules where this process finds them, each under an entry point of its name."""
    info = tmp_path / "site/kit-1.dist-info"
    modules = []

    def forget():
        plugins.installed.cache_clear()
        inventory.cache_clear()

    def install(group, **sources):
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: kit\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{n} = kit_{n}:exported\n" for n in sources))
        for name, source in sources.items():
            (info.parent / f"kit_{name}.py").write_text(source)
            modules.append(f"kit_{name}")
        monkeypatch.syspath_prepend(info.parent)
        forget()

    yield install
    forget()
    for module in modules:
        sys.modules.pop(module, None)


async def test_the_example_works_once_pip_has_installed_it(house):
    site = house.folder / "site"
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT / "examples/area-tools"]
    subprocess.run(pip, env=house.env, check=True)
    house.env["PYTHONPATH"] = str(site)
    house.configure(tools={"allow": ["group:areas", "group:araes"]})
    warned = (await house.cli("config", "validate", "--json")).json["warnings"]
    assert ["group:araes" in warning for warning in warned] == [True]

    await house.spawn()
    assert (await house.say("/pyeong 84")).text == "25.4 pyeong"
    assert (await house.say("/평 many")).text == "Give the square metres, as in /pyeong 84."
    assert "`/pyeong` Convert square metres to pyeong" in (await house.say("/help")).text
    assert not house.model.requests
    await house.say(Callers.marker("to_pyeong", squareMetres=84) + Callers.marker("pyeong", squareMetres=59))
    assert house.model.requests[-1].tool_results == ["25.4", "17.8"]


async def test_broken_tool_plugins_are_reported_and_the_others_work(house, call, install):
    broken = {
        "raises": "raise RuntimeError('no licence')",
        "exits": "raise SystemExit(1)",
        "wrong": "exported = [print]",
        "clash": a_tool("'read'"),
        "capitals": a_tool("'Web_Fetch'"),
        "our_alias": a_tool("'image'"),
        "alias": a_tool("'mine', aliases=['read']"),
        "mcp_alias": a_tool("'ours', aliases=['crm__delete']"),
        "effect": a_tool("'theirs', effects=['reads']"),
        "spaced": a_tool("'two words'"),
    }
    install("madang.tools", memory=a_tool("'greet'"), **broken)
    await house.start()
    assert await call("greet") == "from a plugin"
    assert await call("read", path=str(house.write("a.txt", "the file"))) == "the file"
    assert await call("memory_search", query="anything") != "from a plugin"
    reported = (await house.explain())["tools"]["brokenPlugins"]
    assert set(reported) == set(broken)
    assert "no licence" in reported["raises"]
    assert "reads_files" in reported["effect"]
    assert len((await house.link.call("GET", "/api/status"))["plugins"]) == len(broken)


@pytest.mark.parametrize(
    ("name", "group", "grant", "granted"),
    [
        ("greet", "web", [], False),
        ("greet", "web", ["group:web"], False),
        ("greet", "openclaw", ["group:openclaw"], False),
        ("memory_wipe", None, [], False),
        ("sessions_yield", None, [], False),
        ("greet", "web", ["greet"], True),
        ("greet", "web", ["group:plugins"], True),
        ("greet", "own", ["group:own"], True),
    ],
)
async def test_a_guest_gets_a_plugins_tool_only_if_the_owner_meant_it(house, install, name, group, grant, granted):
    install("madang.tools", kit=a_tool(f"{name!r}, group={group!r}"))
    callers = Callers(house)
    await callers.open(tools={"toolsBySender": {"*": {"alsoAllow": grant}}})
    assert ("from a plugin" in await callers.call(name, "guest")) == granted


@pytest.mark.parametrize("denied", ["group:web", "hello"])
async def test_a_plugins_tool_is_denied_by_its_group_or_alias(house, call, install, denied):
    install("madang.tools", kit=a_tool("'greet', group='web', aliases=['hello']"))
    house.configure(tools={"deny": [denied]})
    await house.start()
    assert "tools.deny" in await call("greet")


@pytest.mark.parametrize(
    ("effects", "acts", "outside"),
    [
        (None, True, True),
        ([], False, False),
        (["uses_network", "brings_outside_text"], False, True),
        (["sends_messages"], True, False),
    ],
)
def test_a_tool_is_judged_by_its_effects_and_with_caution_if_it_declares_none(install, effects, acts, outside):
    install("madang.tools", kit=a_tool(f"'greet', effects={effects}"))
    entries = [ToolIntent("1"), ToolResult("1", "greet", (Text("hello"),))]
    assert has_acted(entries) == acts
    assert bool(ContextMarks(entries).sources) == outside


async def test_a_plugins_command_is_the_owners_unless_it_says_otherwise(house, install):
    install("madang.commands", closed=a_command("'mine'"), open=a_command("'ours', owner_only=False"))
    callers = Callers(house)
    await callers.open()
    assert (await callers.say("/mine")).text == "from a plugin"
    assert "Only the owner" in (await callers.say("/mine", "guest")).text
    assert (await callers.say("/ours", "guest")).text == "from a plugin"


async def test_broken_command_plugins_are_reported_and_replace_nothing(house, install):
    broken = {
        "raises": "raise RuntimeError('no licence')",
        "wrong": "exported = [print]",
        "clash": a_command("'whoami'"),
        "alias": a_command("'mine', aliases=['id']"),
        "slash": a_command("'/mine'"),
    }
    install("madang.commands", **broken)
    await house.start()
    assert "an owner" in (await house.say("/id")).text
    assert len((await house.link.call("GET", "/api/status"))["plugins"]) == len(broken)


@pytest.mark.parametrize("body", ["raise KeyError('oops')", "return None"])
async def test_a_command_that_fails_in_its_plugin_is_answered(house, install, body):
    install("madang.commands", kit=a_command("'mine'", body))
    await house.start()
    answer = await house.say("/mine")
    assert answer.status == "failed"
    assert "/mine failed in its plugin" in answer.text


async def test_a_config_with_tool_lists_loads_without_importing_any_tool(house):
    house.configure(tools={"deny": ["group:web"]})
    code = (
        "import sys; from madang.config.home import Home; from madang.config.loading.loader import load_config;"
        "config = load_config(Home.from_env()); print(*config.tools.deny, 'madang.tools.define' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], env=house.env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["group:web", "False"]


async def test_a_schema_written_by_hand_is_repaired_or_its_tool_left_out(house, install, call):
    source = """
from madang.core.messages import Text
from madang.core.models import ToolSpec
from madang.core.tools import Tool

async def run(ctx, arguments):
    return (Text(repr(arguments)),)

good = {"properties": {"fruit": {"$ref": "#/$defs/list"}}, "$defs": {"list": {"type": "array"}}}
exported = [Tool(ToolSpec("order", "", good), run), Tool(ToolSpec("lookup", "", {"type": "string"}), run)]
"""
    install("madang.tools", shop=source)
    await house.start()
    assert await call("order", fruit='["plum"]') == "{'fruit': ['plum']}"
    [problem] = (await house.link.call("GET", "/api/status"))["plugins"]
    assert problem.startswith("The tool lookup is left out.")
