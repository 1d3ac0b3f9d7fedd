import sys

import pytest

from madang.channels.outbound.aloud import speakable
from madang.spending.ledger import SpendingLedger
from madang.testing import Reply
from madang.testing.channels.speech import OPUS
from madang.testing.channels.voice import NOTE


@pytest.fixture
def speaking(rig, speech):
    rig.house.configure(tts={"providers": {"openai": {"baseUrl": f"{speech.url}/v1", "apiKey": "speech-key"}}})
    return rig


async def command(rig, text, answer):
    await rig.service.say("default", "ann", text)
    return await rig.sees(answer)


def said(speech):
    return [call["input"] for call in speech.called("speak")]


def is_voice(shown):
    return shown.files and shown.files[0].voice


@pytest.mark.parametrize(
    ("markdown", "words"),
    [
        ("# Plan\n\n- **마감(금요일)**은 `today`\n- ~~old~~ 🎉", "Plan.\n마감(금요일)은 today.\nold."),
        ("Run this:\n\n```sh\nrm -r build\n```\n\n---\n\n> Done!", "Run this:\nDone!"),
        ("See [the page](https://example.org/a) or https://www.example.org/b?c=1", "See the page or example.org."),
        ("| Day | High |\n|---|---|\n| Mon | 3 |", "Day, High.\nMon, 3."),
        ("```\nonly code\n```", ""),
    ],
)
def test_markup_is_not_read_aloud(markdown, words):
    assert speakable(markdown) == words


async def test_the_command_switches_speech_for_a_chat_and_speaks_once(speaking, speech):
    rig = speaking
    await rig.start()
    rig.model.script(Reply("[[reply_to_current]] ack:quiet"))
    await rig.ask("quiet")
    assert (await command(rig, "/tts latest", is_voice))[-1].files[0].data == OPUS
    await command(rig, "/tts on", "Replies here are spoken too. Speech comes from openai.")
    await rig.ask("room", room="lounge", mention=True)
    await rig.ask("loud")
    await command(rig, "/tts off", "not spoken")
    await rig.ask("after")
    await command(rig, "/tts audio **Good** morning", "ack:after")
    await command(rig, "/tts louder", "Use /tts on")
    assert said(speech) == ["ack:quiet.", "ack:loud.", "Good morning."]


async def test_inbound_speaks_to_who_spoke_and_tagged_when_the_reply_asks(speaking, speech):
    rig = speaking
    rig.house.configure(tts={"auto": "inbound"}, messages={"transcription": {"baseUrl": f"{speech.url}/v1"}})
    await rig.start()
    await rig.ask("typed")
    await rig.service.say("default", "ann", "", file=NOTE)
    await rig.sees(is_voice)
    rig.house.configure(tts={"auto": "tagged"})
    await rig.ask("untagged")
    rig.model.script(Reply("[[tts:text]]Good night.[[/tts:text]]"))
    await rig.service.say("default", "ann", "Say it.")
    await rig.sees("Good night.")
    await command(rig, "/tts", "Speech comes from")
    assert said(speech) == ["ack:spoken.", "Good night."]
    assert not [text for text in rig.service.ever_shown if "tts:" in text]


async def test_openclaws_keys_choose_the_voice_of_each_agent(rig, speech):
    openai = {"baseUrl": f"{speech.url}/v1", "apiKey": "speech-key", "voice": "alloy", "speed": 1.2}
    providers = {"elevenlabs": {"apiKey": "other", "outputFormat": "mp3_44100_128"}, "openai": openai}
    rig.house.configure(
        messages={"tts": {"enabled": True, "provider": "elevenlabs", "providers": providers}},
        agents={"entries": {"main": {"tts": {"providers": {"openai": {"speakerVoice": "cedar"}}}}}},
    )
    await rig.start()
    await rig.ask("hello")
    await rig.sees(is_voice)
    wanted = {"model": "gpt-4o-mini-tts", "voice": "cedar", "speed": 1.2, "response_format": "opus"}
    assert speech.called("speak") == [wanted | {"input": "ack:hello.", "key": "speech-key"}]
    await command(rig, "/tts status", "cannot use elevenlabs")


async def test_a_failure_a_cap_or_the_length_limit_never_loses_the_text(speaking, speech):
    rig = speaking
    rig.house.live_at_midday()
    rig.house.configure(tts={"auto": "always", "maxTextLength": 20})
    await rig.start()
    speech.status = 500
    await rig.ask("failed")
    await rig.sees("not spoken, because the provider answered HTTP 500")
    speech.status = 200
    rig.model.script(Reply("one two three four five six"))
    await rig.service.say("default", "ann", "Count.")
    shown = await rig.sees(is_voice)
    assert [each.text for each in shown[-3:-1]] == [
        "one two three four five six",
        "Only the first 20 characters are spoken.",
    ]
    rows = await SpendingLedger(rig.house.services.store.db).rows("", "agent:main")
    charged = [(row["calls"], row["usd"]) for row in rows if row["model"] == "speech/gpt-4o-mini-tts"]
    assert charged == [(1, pytest.approx(len("one two three four") * 30e-6))]

    rig.house.configure(budget={"dailyUsd": 50}, tts={"providers": {"openai": {"costPerMillionChars": 1e8}}})
    await rig.ask("dear")
    await rig.sees("not spoken, because a spending cap is reached")
    assert len(speech.calls) == 2


async def test_the_tool_is_there_only_when_something_can_speak(rig, speech, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    await rig.start()
    rig.model.script(Reply(calls=[("tts", {"text": "Hello"})]))
    await rig.ask("without")
    assert "not spoken" not in rig.model.requests[-1].text
    assert "tts" not in str(rig.model.requests[0].body["tools"])
    rig.house.configure(tts={"auto": "always", "providers": {"own": {"baseUrl": f"{speech.url}/v1"}}})
    rig.model.script(Reply(calls=[("tts", {"text": "Hello *there*"})]))
    await rig.ask("with")
    await rig.sees(is_voice)
    await command(rig, "/tts", "Speech comes from own")
    assert said(speech) == ["Hello there."]


async def test_a_program_is_given_the_text_as_text_and_the_next_provider_follows_a_failure(speaking, speech, tmp_path):
    rig = speaking
    script = 'printf %s "$1" > "$2"; exit 3'
    program = {"command": "sh", "args": ["-c", script, "sh", "{{Text}}", str(tmp_path / "given")]}
    rig.house.configure(tts={"provider": "tts-local-cli", "providers": {"tts-local-cli": program}})
    await rig.start()
    await command(rig, "/tts audio -v $(date) {{OutputPath}}!", is_voice)
    assert (tmp_path / "given").read_text() == " -v $(date) {{OutputPath}}!"
    unsafe = {"tts-local-cli": {"args": ["-c", "echo {{Text}}"]}, "openai": {"enabled": False}}
    rig.house.configure(tts={"providers": unsafe})
    await command(rig, "/tts audio Hello", "must be an argument by itself")


async def test_what_the_gateway_adds_to_a_reply_is_not_spoken(speaking, speech):
    speaking.house.configure(tts={"auto": "always"})
    speaking.model.script("Here it is.\nMEDIA:lost.pdf")
    await speaking.start()
    await command(speaking, "go", is_voice)
    assert said(speech) == ["Here it is."]
