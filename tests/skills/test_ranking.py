import runpy
from pathlib import Path

import pytest

from madang.skills.search import SkillSearch
from madang.skills.skill import Skill
from madang.testing import needs
from tests.support import ROOT

SKILLS = {
    "boards": "Manages cards in Trello.",
    "boiler": "Sets the thermostat.",
    "figma": "Reads design files.",
    "forecast": "Reports the weather for a city.",
    "parking": "공영 주차장의 빈자리를 조회한다.",
    "snaps": "Organizes photos into albums.",
    "tables": "Edits spreadsheets.",
}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("do I need an umbrella?", "forecast"),
        ("is the air-con on?", "boiler"),
        ("내일 날씨가 어때", "forecast"),
        ("트렐로에 하나 넣어줘", "boards"),
        ("피그마 열어봐", "figma"),
        ("where is parking free?", "parking"),
        ("주차장에 자리 있어?", "parking"),
        ("가족사진을 모아줘", "snaps"),
        ("lorem ipsum " * 5000 + "put that in Excel", "tables"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_request_finds_its_skill_across_words_and_languages(text, name):
    search = SkillSearch([Skill(key, description, Path(key)) for key, description in SKILLS.items()])
    assert search.best(text, 1)[0].name == name


def test_a_skill_that_the_request_names_is_never_crowded_out():
    rivals = [Skill("reading-list", "Adds to a reading list.", Path("a"))]
    notes = [Skill(f"note-{number}", "Like Notion.", Path("b")) for number in range(50)]
    notion = Skill("notion", "Pages.", Path("c"))
    assert notion in SkillSearch([*rivals, *notes, notion]).best("add it to my reading list in Notion", 10)


def test_a_skill_that_keeps_to_a_topic_beats_one_that_touches_it():
    mixed = Skill("misc", "Handles invoices, lyrics, trains and passwords.", Path("a"))
    focused = Skill("deck", "Handles songs, albums, playlists and artists.", Path("b"))
    assert SkillSearch([mixed, focused]).best("some jazz please", 1) == [focused]


def test_a_listed_word_does_not_take_the_meanings_of_its_stem():
    skills = [Skill("a", "Training.", Path("a")), Skill("b", "Trains.", Path("b"))]
    assert SkillSearch(skills).best("기차", 10) == skills[1:]


def test_real_skills_are_found_among_a_thousand_for_most_of_the_regression_set():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/skills.py"))
    real = benchmark["real_skills"](needs.shared("data/skills"))
    rows = benchmark["hits"]([*real, *benchmark["decoys"](real, 1000 - len(real))])
    found = [row[2] for row in rows if row[0] == "regression"]
    assert len(found) >= 100
    assert sum(found) >= 0.9 * len(found)
