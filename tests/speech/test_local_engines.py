"""With the real espeak-ng and the real Whisper."""

import subprocess

import pytest

from madang.speech import whisper
from madang.testing import Reply, needs
from madang.testing.channels.service import Upload
from madang.testing.channels.voice import NOTE
from madang.testing.household import eventually


@pytest.fixture(autouse=True)
def engines():
    needs.module("pywhispercpp")


def children(model):
    listed = subprocess.run(["ps", "-Aww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if f"whisper_child {model}" in line]


async def test_what_madang_says_it_can_hear_and_whisper_then_ends(rig, tmp_path, monkeypatch):
    needs.program("espeak-ng")
    model = tmp_path / "whisper.bin"
    model.symlink_to(needs.tool("whisper-tiny.bin"))
    monkeypatch.setattr(whisper, "IDLE_SECONDS", 0.1)
    rig.house.configure(
        tts={"auto": "always", "provider": "espeak-ng"},
        messages={"transcription": {"localModel": str(model), "language": "en"}},
    )
    await rig.start()
    rig.model.script(Reply("**Please** call the `doctor` tomorrow morning."), Reply("NO_REPLY"))
    await rig.service.say("default", "ann", "What should I do?")
    (recording,) = (await rig.sees(lambda shown: shown.files))[-1].files
    assert recording.voice

    await rig.service.say("default", "ann", "", file=Upload("note.ogg", "audio/ogg", recording.data, voice=True))
    await eventually(lambda: children(model), timeout=120, pause=0.2)
    await eventually(lambda: len(rig.model.requests) == 2, timeout=200)
    assert "tomorrow morning" in rig.model.requests[1].asked.lower()
    await eventually(lambda: not children(model), pause=0.2)


async def test_a_model_that_cannot_be_had_is_told(rig, speech, tmp_path):
    (rig.house.home.path / ".env").write_text(f"HF_ENDPOINT={speech.url}\nHF_HOME={tmp_path / 'hub'}\n")
    await rig.start()
    await rig.service.say("default", "ann", "", file=NOTE)
    shown = await rig.sees("could not be downloaded")
    assert "is being downloaded" in shown[0].text
    rig.house.configure(messages={"transcription": {"localModel": str(tmp_path / "missing.bin")}})
    await rig.service.say("default", "ann", "", file=NOTE)
    await rig.sees("localModel names no file")
