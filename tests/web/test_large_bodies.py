import io
import json
import threading
import tracemalloc

from madang.web import server


async def post(house, raw):
    answer = await house.http.post(f"{house.url}/api/dashboard/message", data=io.BytesIO(raw))
    return answer.status, await answer.text()


async def test_a_large_body_is_parsed_off_the_loop_in_memory_of_its_own_size(house, monkeypatch):
    parse = server._parsed
    seen = []

    def watched(raw):
        tracemalloc.start()
        try:
            return parse(raw)
        finally:
            seen.append((threading.current_thread(), tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()

    await house.start()
    monkeypatch.setattr(server, "_parsed", watched)
    body = {"id": "1", "session": "main", "text": "😀", "files": [{"name": "a", "data": "?" * (16 << 20)}]}
    assert "a could not be kept" in (await post(house, json.dumps(body, ensure_ascii=False).encode()))[1]
    ((thread, peak),) = seen
    assert thread is not threading.main_thread()
    assert peak < 32 << 20


async def test_a_body_of_countless_small_values_is_refused_unparsed(house):
    await house.start()
    status, text = await post(house, b"[" + b"[]," * server.MAX_VALUES + b"[]]")
    assert status == 413
    assert "commas and opening brackets" in text
