def write_jobs(openclaw, message):
    job = {"schedule": {"kind": "every", "everyMs": 3_600_000}, "message": message, "delivery": {"mode": "none"}}
    openclaw.write("cron/jobs.json", {"jobs": [job | {"id": name, "name": name} for name in ("edited", "untouched")]})


async def test_a_job_that_changed_on_both_sides_keeps_the_edit_made_here(house, openclaw):
    openclaw.configure()
    write_jobs(openclaw, "first")
    await openclaw.move()
    await house.start()
    jobs = house.app.jobs
    assert (await house.cli("cron", "edit", "edited", "--message", "ours")).code == 0
    write_jobs(openclaw, "theirs")

    report = await openclaw.move()

    assert [(await jobs.get(name)).spec.text for name in ("edited", "untouched")] == ["ours", "theirs"]
    assert [each["name"] for each in report.skipped if each["kind"] == "job"] == ["edited"]
    await openclaw.move(overwrite=True)
    assert (await jobs.get("edited")).spec.text == "theirs"
