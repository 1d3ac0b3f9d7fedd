async def test_a_command_is_not_given_an_output_that_was_cut(house):
    flow = "steps:\n  - id: a\n    run: seq 40000\n  - run: cat > copy\n    stdin: '{{steps.a.output}}'\n"
    house.write("flows/copy.yaml", flow)
    done = await house.cli("flows", "run", "copy", "--wait")
    assert "too long to keep whole" in done.stderr
    assert not (house.workspace / "copy").exists()
