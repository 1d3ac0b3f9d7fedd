"""A script's tool calls meet the same rules as a model's, although its turn has no model."""


async def test_a_script_may_replace_a_file_once_it_has_read_it(timed):
    timed.house.write("stock.txt", "7 apples")
    await timed.start()
    await timed.add({"script": "tools.read(path='stock.txt')\ntools.write(path='stock.txt', content='6 apples')"})
    await timed.after(minutes=60)
    assert (timed.house.workspace / "stock.txt").read_text() == "6 apples"
