import base64
import random

from madang.core.masking import Mask
from madang.permissions.secrets import secrets_in


def test_a_secret_is_masked_in_its_common_encodings():
    mask, secret = Mask(), 'pa ss/"word"-12345'
    mask.learn([secret, "short"])
    text = (
        f'{secret} pa%20ss%2F%22word%22-12345 pa ss/\\"word\\"-12345 {base64.b64encode(secret.encode()).decode()} short'
    )
    assert mask.text(text) == "[masked] [masked] [masked] [masked] short"


def test_no_way_of_cutting_a_stream_lets_a_secret_through():
    chance, secrets = random.Random(4), ["abababab", "ababababcd", "cdcd-key-1"]
    mask = Mask()
    mask.learn(secrets)
    for _ in range(500):
        text = "".join(chance.choices([*secrets, "ab", "cd", " ", "한"], k=8))
        cuts = sorted(chance.choices(range(len(text)), k=6))
        stream = mask.stream()
        shown = "".join(stream.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)) + stream.flush()
        assert not any(secret in shown for secret in secrets)
        assert shown == mask.text(text)


def test_ordinary_text_is_not_held_back():
    mask = Mask()
    mask.learn(["sk-0123456789"])
    assert mask.stream().feed("Hello there") == "Hello there"


def test_credentials_are_told_from_ordinary_variables():
    env = {"NOTION_API_KEY": "ntn-value", "DB": "postgres://me:hunter2hunter2@db/x", "ODD": "a1b2c3d4e5f6g7h8i9j0k1"}
    plain = {"REGION": "ap-northeast-2", "KEY_FILE": "/etc/some.key", "KEYBOARD": "dubeolsik", "PATH": "/usr/local/bin"}
    assert set(secrets_in(env | plain)) == {"ntn-value", "hunter2hunter2", env["ODD"]}
