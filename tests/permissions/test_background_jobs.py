"""What a model is told about a command that goes on as a job."""

import pytest


@pytest.mark.parametrize(("notify", "promise"), [(True, "You will be woken"), (False, "You will not be told")])
async def test_a_job_loads_the_process_tool_and_says_whether_its_end_is_reported(callers, house, notify, promise):
    await callers.open(tools={"exec": {"mode": "full", "notifyOnExit": notify}})
    assert promise in await callers.call("exec", command="sleep 600", background=True)
    offered = [[each["function"]["name"] for each in request.body["tools"]] for request in house.model.requests]
    assert ["process" in names for names in offered] == [False, True]
