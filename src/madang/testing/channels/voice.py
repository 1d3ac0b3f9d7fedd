"""The part of the contract suite that sends a voice note in, and has a reply spoken."""

from madang.testing.channels.rig import Rig
from madang.testing.channels.service import Upload, needs
from madang.testing.channels.speech import MP3, OPUS, FakeSpeech

NOTE = Upload("note.ogg", "audio/ogg", OPUS, voice=True)


class VoiceContract:
    """Mixed into `ChannelContract`."""

    @needs("voice_notes")
    async def test_a_voice_note_is_answered_as_its_words(self, rig: Rig) -> None:
        async with FakeSpeech("<<spoken>>") as speech:
            rig.house.configure(messages={"transcription": {"baseUrl": f"{speech.url}/v1"}})
            await rig.start()
            await rig.service.say("default", "ann", "", file=NOTE)
            await rig.sees("ack:spoken")
        assert [call["data"] for call in speech.called("transcribe")] == [OPUS]

    @needs("voice_notes", "replies", "rooms")
    async def test_a_reply_to_a_voice_note_brings_its_words(self, rig: Rig) -> None:
        async with FakeSpeech("dinner is at seven") as speech:
            rig.house.configure(messages={"transcription": {"baseUrl": f"{speech.url}/v1"}})
            rig.add(rooms=["lounge"])
            await rig.start()
            note = await rig.service.say("default", "bob", "", room="lounge", file=NOTE)
            await rig.unanswered()
            await rig.service.reply("default", "ann", "<<when>>", note, room="lounge")
            await rig.sees("ack:when", room="lounge")
        assert "dinner is at seven" in rig.model.requests[-1].asked

    @needs("files_out")
    async def test_a_spoken_reply_follows_its_text_as_a_voice_message_or_else_a_file(self, rig: Rig) -> None:
        async with FakeSpeech() as speech:
            rig.house.configure(tts={"auto": "always", "providers": {"openai": {"baseUrl": f"{speech.url}/v1"}}})
            await rig.start()
            await rig.ask("aloud")
            text, recording = await rig.sees(lambda shown: shown.files)
        assert text.text == "ack:aloud"
        assert recording.files[0].data in (OPUS, MP3)
        assert recording.files[0].voice == ("voice_out" in rig.service.abilities)
