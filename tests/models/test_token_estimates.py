import base64
import random
import unicodedata

import pytest

from madang.core.tokens import CAUTIOUS, text_size

KOREAN = "오늘 저녁에는 가족과 함께 마당에서 고기를 구워 먹기로 했습니다. " * 100
# Each text with its counts by o200k_base and cl100k_base.
SAMPLES = {
    "korean": (KOREAN, 1901, 3701),
    "decomposed": (unicodedata.normalize("NFD", KOREAN), 20200, 19201),
    "base64": (base64.b64encode(random.Random(1).randbytes(90_000)).decode(), 81907, 86046),
    "hex": (random.Random(1).randbytes(9000).hex(), 10176, 10142),
    "numbers": (",".join(str(number / 8) for number in range(3000)), 11999, 11999),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_estimate_is_near_what_real_tokenizers_count(name):
    text, *counts = SAMPLES[name]
    assert 0.9 * min(counts) <= text_size(text).tokens() <= 1.25 * max(counts)


def test_a_charge_covers_a_tokenizer_that_splits_every_digit():
    text = SAMPLES["numbers"][0]  # there each digit, point and comma is a token
    assert CAUTIOUS.tokens(text_size(text)) >= 0.91 * len(text)
