"""How often the intended skill is among the ten offered, and what 1,000 skills add to a turn.

    python benchmarks/skills.py CORPUS [--misses] [--turns 200]

CORPUS is a folder of real skills. It is filled up to 1,000 with decoys whose words are drawn from the real
descriptions, so that every real word has several false owners. Those decoys have no tags or text, so a second,
crowd gives them such words too. Only the misses of the tuning requests are ever shown.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from madang.skills.catalogue import MAX_FITS
from madang.skills.discovery import Scan, SkillRoot
from madang.skills.search import SkillSearch
from madang.skills.skill import Skill, folded
from madang.testing import Household

TOTAL = 1000
PARTS = {
    "tuning": "skill_requests.tsv",
    "regression": "skill_requests_regression.tsv",
    "later": "skill_requests_later.tsv",
}


def requests():
    """(part, language, intended names, text)."""
    for part, file in PARTS.items():
        lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
        for names, text in (line.split("\t") for line in lines if not line.startswith("#")):
            yield part, "English" if text.isascii() else "Korean", set(map(folded, names.split("|"))), text


def real_skills(corpus):
    return list({folded(found.skill.name): found.skill for found in Scan(SkillRoot("extra", corpus)).found}.values())


def decoys(real, count):
    rng = random.Random(1)
    for number in range(count):
        # Each takes the length and the script of one real description, and its words from all of that script.
        model = rng.choice(real)
        alike = [skill for skill in real if _is_korean(skill) == _is_korean(model)]
        words = [rng.choice(rng.choice(alike).description.split()) for _ in model.description.split()]
        name = "-".join(rng.choice(folded(rng.choice(real).name).split("-")) for _ in range(2))
        yield Skill(f"{name}-x{number}", " ".join(words), Path(f"{number}/SKILL.md"))


def with_text(real, decoys):
    rng = random.Random(2)
    texts = {
        korean: [skill.keywords.split() for skill in real if skill.keywords and _is_korean(skill) == korean]
        for korean in (False, True)
    }
    for decoy in decoys:
        alike = texts[_is_korean(decoy)]
        yield replace(decoy, keywords=" ".join(rng.choice(rng.choice(alike)) for _ in rng.choice(alike)))


def _is_korean(skill):
    return sum("가" <= char <= "힣" for char in skill.description) > len(skill.description) / 5


def hits(skills):
    search = SkillSearch(skills)
    for part, language, names, text in requests():
        best = [folded(skill.name) for skill in search.best(text, MAX_FITS)]
        yield part, language, bool(names & set(best)), text, best


def report_recall(label, skills, misses):
    rows = list(hits(skills))
    print(f"{len(skills)} skills, {label}")
    for group in sorted({row[:2] for row in rows}):
        found = [row[2] for row in rows if row[:2] == group]
        print(f"  {', '.join(group)}: {sum(found)} of {len(found)}")
    for part, _, found, text, best in rows:
        if misses and part == "tuning" and not found:
            print(f"    missed: {text} -> {best[:3]}")


async def report_cost(corpus, real, turns):
    """Two gateways take turns, so that both meet the same load. The fake model's share is in both figures."""
    with tempfile.TemporaryDirectory() as folder:
        async with Household(Path(folder, "few")) as few, Household(Path(folder, "many")) as many:
            many.configure(skills={"load": {"extraDirs": [str(corpus)]}})
            for skill in decoys(real, TOTAL - len(real)):
                many.write(
                    f"skills/{skill.path}", f"---\nname: {skill.name}\ndescription: >\n {skill.description}\n---\n"
                )
            times = {few: [], many: []}
            texts = [row[3] for row in requests()]
            for house in times:
                await house.start()
            for turn in range(turns + 1):
                for house, spent in times.items():
                    began = time.process_time()
                    await house.say(texts[turn % len(texts)], session=f"s{turn}")
                    spent.append((time.process_time() - began) * 1000)
                    house.model.requests.clear()
    for label, spent in zip(("bundled skills only", f"{TOTAL} skills"), times.values(), strict=True):
        print(f"{label}: median {statistics.median(spent[1:]):.1f} ms of CPU a turn; the first took {spent[0]:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--misses", action="store_true", help="List those of the tuning requests.")
    parser.add_argument("--turns", type=int, default=200)
    arguments = parser.parse_args()
    real = real_skills(arguments.corpus.absolute())
    crowd = list(decoys(real, TOTAL - len(real)))
    report_recall("all real", real, arguments.misses)
    report_recall("with decoys", [*real, *crowd], arguments.misses)
    report_recall("with decoys that have text", [*real, *with_text(real, crowd)], arguments.misses)
    if arguments.turns:
        asyncio.run(report_cost(arguments.corpus.absolute(), real, arguments.turns))


if __name__ == "__main__":
    main()
