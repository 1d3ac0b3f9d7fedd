import io
import wave

import pytest

from madang.config.loading.loader import load_config
from madang.speech import audio, transcription
from madang.spending.ledger import SpendingLedger
from madang.testing import needs
from madang.testing.channels.service import Upload
from madang.testing.channels.speech import OPUS
from madang.testing.channels.voice import NOTE

AMR = b"#!AMR\n" + b"\x3c".ljust(32, b"\0") * 50 + b"\x44".ljust(6, b"\0")  # a second, then the mark of a pause


@pytest.fixture(autouse=True)
def no_whisper(monkeypatch):
    monkeypatch.setattr(transcription, "has_whisper", lambda: False)


def provide(house, speech, name, path="v1"):
    house.configure(models={"providers": {name: {"baseUrl": f"{speech.url}/{path}", "apiKey": f"{name}-key"}}})


def use_endpoint(house, speech):
    house.configure(messages={"transcription": {"baseUrl": f"{speech.url}/v1"}})


def recorded_aac(rate=44_100):
    needs.module("av")
    import av

    file = io.BytesIO()
    with av.open(file, "w", "adts") as target:
        stream = target.add_stream("aac", rate, layout="mono")
        frame = av.AudioFrame("s16", "mono", rate)
        frame.sample_rate = rate
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        target.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


async def say_note(rig, data=OPUS, person="ann", **where):
    await rig.service.say("default", person, "", file=Upload("note.ogg", "audio/ogg", data, voice=True), **where)


async def test_the_provider_that_the_agent_talks_to_transcribes_with_no_setting(rig, speech):
    house = rig.house
    await rig.start()
    for number, (name, model) in enumerate((("groq", "whisper-large-v3"), ("mistral", "voxtral-mini-latest"))):
        provide(house, speech, name)  # it has no chat endpoint, so the fallback answers
        house.configure(agents={"defaults": {"model": {"primary": f"{name}/chat", "fallbacks": ["fake/model"]}}})
        speech.words = f"<<note{number}>>"
        await say_note(rig)
        await rig.sees(f"ack:note{number}")
        assert speech.called("transcribe")[-1] == {"model": model, "language": None, "data": OPUS, "key": f"{name}-key"}
    rows = await SpendingLedger(house.services.store.db).rows("")
    (row,) = (row for row in rows if row["model"] == "transcription/voxtral-mini-latest")
    assert row["usd"] == pytest.approx(0.003 / 60)


async def test_audio_goes_to_no_other_provider_until_the_owner_names_it(rig, speech):
    house = rig.house
    provide(house, speech, "google", "v1beta/openai")
    house.configure(agents={"defaults": {"model": {"primary": "fake/model", "fallbacks": ["google/gemini"]}}})
    await rig.start()
    await say_note(rig)
    advice = (await rig.sees("not transcribed"))[0].text
    assert "messages.transcription.provider" in advice
    assert "[voice]" in advice
    assert not speech.calls

    house.configure(messages={"transcription": {"provider": "google"}})
    await say_note(rig)
    await rig.sees("ack:spoken")
    assert speech.called("gemini") == [{"type": "audio/ogg", "data": OPUS, "key": "google-key"}]

    house.configure(messages={"transcription": {"enabled": False}})
    await say_note(rig)
    await rig.sees("enabled is off")
    assert len(speech.calls) == 1


async def test_aac_and_amr_are_converted_and_without_the_extra_the_sender_is_told(rig, speech, monkeypatch):
    use_endpoint(rig.house, speech)
    await rig.start()
    aac = recorded_aac()
    for tag, data in (("aac", aac), ("amr", AMR)):
        speech.words = f"<<{tag}>>"
        await say_note(rig, data)
        await rig.sees(f"ack:{tag}")
        assert audio.opus_seconds(speech.called("transcribe")[-1]["data"]) == pytest.approx(1, abs=0.1)
    monkeypatch.setattr(audio, "can_convert", lambda: False)
    await say_note(rig, aac)
    assert any("[voice]" in shown.text for shown in await rig.sees("may need converting"))


async def test_a_note_that_is_too_long_damaged_or_silent_is_refused_by_its_cause(rig, speech):
    needs.module("av")
    use_endpoint(rig.house, speech)
    await rig.start()
    length = OPUS.rfind(b"OggS") + 6
    await say_note(rig, OPUS[:length] + (31 * 60 * 48_000).to_bytes(8, "little") + OPUS[length + 8 :])
    await rig.sees("over the limit of 30 minutes")
    await say_note(rig, b"These are only words.")
    await rig.sees("is not a recording")
    assert not speech.calls
    speech.words = " "
    await say_note(rig)
    await rig.sees("no words were heard")


async def test_converting_stops_at_the_limit(monkeypatch):
    needs.module("av")
    monkeypatch.setattr(audio, "MAX_SECONDS", 1)
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 8000 * 2))
    with pytest.raises(audio.SpeechError, match="over the limit"):
        await audio.converted(file.getvalue(), "ogg")


async def test_a_spoken_name_is_a_mention_and_other_notes_are_context(rig, speech):
    use_endpoint(rig.house, speech)
    rig.house.configure(agents={"defaults": {"identity": {"name": "마루"}}})
    await rig.start()
    speech.words = "저녁은 일곱 시"
    await say_note(rig, person="bob", room="lounge")
    assert "does not mention" in (await rig.unanswered())[0]["reason"]
    speech.words = "마루야 <<called>>"
    await say_note(rig, OPUS + b"\0", room="lounge")
    await rig.sees("ack:called", room="lounge")
    assert "저녁은 일곱 시" in rig.model.requests[0].asked
    assert len(speech.calls) == 2


async def test_a_strangers_note_costs_nothing_even_in_an_open_room(rig, speech):
    use_endpoint(rig.house, speech)
    rig.house.configure(agents={"defaults": {"identity": {"name": "Maru"}}})
    await rig.start()
    await say_note(rig, person="eve")
    await say_note(rig, person="eve", room="lounge")
    await rig.unanswered(2)
    rig.add(groupPolicy="open")
    await say_note(rig, person="eve", room="lounge")
    assert "does not mention" in (await rig.unanswered(3))[0]["reason"]
    rig.house.configure(messages={"transcription": {"spokenMentions": False}})
    await say_note(rig, room="lounge")
    await rig.unanswered(4)
    assert not speech.calls


async def test_two_personas_in_a_room_share_one_transcript_and_the_named_one_answers(rig, speech):
    use_endpoint(rig.house, speech)
    entries = {"main": {"identity": {"name": "Maru"}, "default": True}, "bori": {"identity": {"name": "Bori"}}}
    rig.house.configure(agents={"entries": entries})
    rig.add(agent="main")
    rig.add("second", rooms=["lounge"], agent="bori")
    await rig.start()
    speech.words = "Bori, <<hers>>"
    await rig.service.say("default", "ann", "", room="lounge", file=NOTE)
    await rig.sees("ack:hers", "second", room="lounge")
    await rig.unanswered()
    assert len(rig.model.requests) == 1
    assert len(speech.calls) == 1


@pytest.mark.parametrize(
    ("media", "wanted"),
    [
        ({"audio": {"enabled": False, "language": "ko"}}, {"enabled": False, "language": "ko"}),
        ({"audio": {"models": [{"type": "cli", "command": "whisper"}]}}, {"provider": "local"}),
        ({"models": [{"provider": "xai"}, {"provider": "groq", "capabilities": ["audio"]}]}, {"provider": "groq"}),
    ],
)
async def test_openclaws_choice_of_transcriber_is_kept(house, media, wanted):
    house.configure(tools={"media": media})
    settings = load_config(house.home, house.env).messages.transcription
    assert settings.model_dump(exclude_unset=True) == wanted


async def test_openai_is_asked_for_its_current_model_as_its_sdk_would_ask(rig, speech):
    from openai import AsyncOpenAI

    provide(rig.house, speech, "openai")
    rig.house.configure(messages={"transcription": {"provider": "openai", "language": "ko"}})
    await rig.start()
    await say_note(rig)
    await rig.sees("ack:spoken")
    async with AsyncOpenAI(base_url=f"{speech.url}/v1", api_key="openai-key") as sdk:
        await sdk.audio.transcriptions.create(file=("voice.ogg", OPUS), model="gpt-transcribe", languages=["ko"])
    ours, theirs = speech.called("transcribe")
    assert theirs["language"] == "ko"
    assert ours == theirs


def box(kind, body):
    return (8 + len(body)).to_bytes(4, "big") + kind + body


async def test_the_limit_holds_for_the_formats_that_need_no_converting(rig, speech, monkeypatch):
    monkeypatch.setattr(audio, "MAX_SECONDS", 2)
    with wave.open(wav := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 8000 * 3))
    header = box(b"mvhd", bytes(12) + (1000).to_bytes(4, "big") + (3000).to_bytes(4, "big") + bytes(80))
    m4a = box(b"ftyp", b"M4A \0\0\0\0isom") + box(b"moov", header)
    mp3 = b"\xff\xfb\x90\x00".ljust(417, b"\0") * 115
    use_endpoint(rig.house, speech)
    await rig.start()
    for data in (wav.getvalue(), m4a, mp3):
        await say_note(rig, data)
    shown = await rig.ask("next")
    assert sum("over the limit" in text for text in shown) == 3
    assert not speech.calls
