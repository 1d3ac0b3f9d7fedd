"""Runs every check, and on request the safe repairs."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from madang.config.home import Home
from madang.config.report import ConfigError
from madang.config.running.last_good import config_on_disk
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.findings import Finding
from madang.ops.backup import create_backup
from madang.ops.doctor import access, agents, host, routes
from madang.ops.doctor.database import check_database, check_stored
from madang.ops.doctor.encodings import check_encodings
from madang.ops.doctor.models import check_models
from madang.ops.doctor.network import check_network
from madang.ops.doctor.sandbox import check_sandbox
from madang.personas.checks import check_personas

_CHECKS: tuple[Callable[[Config], Iterable[Finding]], ...] = (
    routes.check_accounts,
    routes.check_bindings,
    agents.check_shared_workspaces,
    agents.check_prompt_files,
    check_encodings,
    check_personas,
    agents.check_hidden_skills,
    host.check_extras,
    access.check_owner,
    access.check_open_dms,
    access.check_team_memory,
    host.check_service,
)
_WORST_FIRST = ("error", "warning", "info")


@dataclass(frozen=True, slots=True)
class DoctorReport:
    """What the doctor found and repaired."""

    findings: list[Finding]
    cluster: Json | None = None  # with PostgreSQL: workers, the leading gateway and the queue's depth
    fixed: list[Finding] = field(default_factory=list)
    backup: Path | None = None

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> Json:
        report: Json = {"ok": self.ok, "findings": [finding.to_json() for finding in self.findings]}
        if self.cluster:
            report["cluster"] = self.cluster
        if self.backup:
            report |= {"fixed": [finding.to_json() for finding in self.fixed], "backup": str(self.backup)}
        return report


async def examine(home: Home, environ: Mapping[str, str] = os.environ) -> DoctorReport:
    """With a config that does not load, the checks that need none are still made."""
    config = None
    cluster = None
    try:
        config = await asyncio.to_thread(config_on_disk, home, environ)
        found = _of_config(config)
    except ConfigError as error:
        fix = "Correct it; `madang config validate` checks it. Most other checks wait for that."
        found = [Finding("config.invalid", "error", line, fix) for line in error.errors]
    found += await asyncio.to_thread(lambda: list(host.check_modes(home, config)))
    damage = [] if config and config.storage.url else await asyncio.to_thread(check_database, home)
    if config:
        found += await asyncio.to_thread(_run_checks, config)
        found += await check_network(config)
        found += await check_sandbox(config)
        found += await check_models(config, config.agent_ids)
        if not damage:
            stored, cluster = await check_stored(config)
            found += stored
    distinct = {(each.id, each.message): each for each in (*damage, *found)}.values()
    return DoctorReport(sorted(distinct, key=lambda each: _WORST_FIRST.index(each.severity)), cluster)


async def treat(home: Home, environ: Mapping[str, str] = os.environ) -> DoctorReport:
    """Back up, repair what is safe, and look again. If the backup fails, nothing is changed."""
    before = await examine(home, environ)
    if not any(finding.repair for finding in before.findings):
        return before
    backup = await create_backup(home, environ)
    tried = []
    failures = []
    for finding in before.findings:
        try:
            if finding.repair:
                await asyncio.to_thread(finding.repair)
                tried.append(finding)
        except (MadangError, OSError) as error:
            failures.append(Finding("fix.failed", "error", f"{finding.id} was not repaired: {error}", finding.fix))
    after = await examine(home, environ)
    left = {(finding.id, finding.message) for finding in after.findings}
    fixed = [finding for finding in tried if (finding.id, finding.message) not in left]
    return replace(after, findings=failures + after.findings, fixed=fixed, backup=backup.path)


def _of_config(config: Config) -> list[Finding]:
    if not config.home.config_file.exists():
        message = f"There is no {config.home.config_file}."
        return [Finding("config.missing", "warning", message, "Run `madang onboard`, or set MADANG_HOME.")]
    fix = "Edit the config; `madang config validate` checks it."
    own = (line for line in config.warnings if "is also the workspace of" not in line)  # that has a finding of its own
    return [Finding("config.warning", "warning", line, fix) for line in own]


def _run_checks(config: Config) -> list[Finding]:
    found: list[Finding] = []
    for check in _CHECKS:
        try:
            found.extend(check(config))
        except (MadangError, OSError) as error:  # one check that cannot be made must not hide the others
            found.append(Finding("check.failed", "error", str(error), "Put that right, and run the doctor again."))
    return found
