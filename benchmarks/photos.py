"""What 36 phone photos in one conversation cost: python -m benchmarks.photos

Each is a 12-megapixel JPEG of about 2.4 MB, sent in a turn of its own to a gateway in its own process.
"""

import asyncio
import base64
import io
import json
import random
import re
import time
from pathlib import Path

from PIL import Image

from benchmarks.harness import household, memory_mb, report

PHOTOS = 36
SIZE = (4032, 3024)


def photo(number):
    """Smooth random colours, which compress about as well as a photo does."""
    coarse = (SIZE[0] // 10, SIZE[1] // 10)
    picture = Image.frombytes("RGB", coarse, random.Random(number).randbytes(coarse[0] * coarse[1] * 3))
    file = io.BytesIO()
    picture.resize(SIZE, Image.Resampling.BICUBIC).save(file, "JPEG", quality=81)
    return file.getvalue()


def megabytes(paths):
    return round(sum(path.stat().st_size for path in paths if path.is_file()) / 1e6, 1)


def peak_mb(pid):
    return round(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024, 1)


async def main():
    async with household() as house:
        await house.spawn()
        pid = house.process.pid
        idle = memory_mb(pid, "Rss")
        uploads = []
        sent = 0
        seconds = 0

        async def say(text, **fields):
            answer = await house.say(text, **fields)
            assert answer.status == "ok", answer.text
            uploads.append(round(len(json.dumps(house.model.requests[-1].body)) / 1e6, 1))
            house.model.requests.clear()

        for number in range(PHOTOS):
            raw = photo(number)
            sent += len(raw)
            began = time.monotonic()
            await say("What is this?", images=[{"media_type": "image/jpeg", "data": base64.b64encode(raw).decode()}])
            seconds += time.monotonic() - began
        await say("Thank you.")
        report(
            photo_mb=round(sent / PHOTOS / 1e6, 1),
            seconds_a_photo=round(seconds / PHOTOS, 2),
            database_mb=megabytes(house.home.path.glob("madang.db*")),
            files_mb=megabytes(house.home.path.glob("media/**/*")),
            idle_rss_mb=idle,
            peak_rss_mb=peak_mb(pid),
            later_upload_mb=uploads[-1],
            largest_upload_mb=max(uploads),
        )


if __name__ == "__main__":
    asyncio.run(main())
