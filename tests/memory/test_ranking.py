import unicodedata

import pytest

from madang.search.ranking import Ranker

NOTES = [
    "내일 회의는 3시",
    "우리 집은 부산이다",
    "明日の会議は東京です",
    "我的猫叫小白",
    "API키를 Slack에 올렸다",
    "She bought two paintings at the café",
    "Встреча в Москве",
    "मेरी किताब मेज़ पर है",
]


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("회의", 0),
        (unicodedata.normalize("NFD", "회의"), 0),
        ("집", 1),
        ("会議", 2),
        ("猫", 3),
        ("ｓｌａｃｋ", 4),
        ("api 키", 4),
        ("who buys?", 5),
        ("painted", 5),
        ("CAFE", 5),
        ("встреча", 6),
        ("किताब", 7),
    ],
)
def test_a_word_is_found_in_any_script_and_form(query, note):
    assert [key for key, _ in Ranker(enumerate(NOTES)).rank(query)] == [note]


def test_a_rare_word_outweighs_a_common_one():
    ranker = Ranker(enumerate(["send mail", "send files", "send text", "weather report"]))
    assert [key for key, _ in ranker.rank("send the weather", limit=2)] == [3, 0]


def test_nothing_matches_an_empty_query_or_collection():
    assert Ranker(enumerate(NOTES)).rank("the ?!") == []
    assert Ranker([]).rank("anything") == Ranker([(1, "")]).rank("anything") == []
