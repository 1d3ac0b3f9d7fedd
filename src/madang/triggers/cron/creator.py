"""Who is making or changing a job, which bounds what the job may be."""

from dataclasses import dataclass

from madang.core.identity import OWNER_AUDIENCE, Authority, Origin
from madang.core.runs import Run
from madang.permissions.approvals import name_of
from madang.triggers.cron.builtin_jobs import BUILT_IN
from madang.triggers.cron.job import Job


@dataclass(frozen=True, slots=True)
class Creator:
    """Who makes or changes a job."""

    authority: Authority
    run: Run | None = None  # set when an agent asks, through the tool
    model: str | None = None  # the model of that run
    in_person: bool = False  # the owner wrote the job, so its command needs no approval and it may name a URL

    @classmethod
    def owner(cls, origin: Origin = "terminal") -> "Creator":
        return cls(Authority.of_owner(origin), in_person=True)

    @classmethod
    def of_file(cls) -> "Creator":
        """For jobs declared in a file that an agent could have edited."""
        return cls(Authority.of_owner("schedule"))

    def sees(self, job: Job) -> bool:
        """In a chat, only the agent's own jobs, and only those that everyone who reads that chat may know of."""
        if not self.run:
            return True
        if job.id == self.run.input.data.get("job"):
            return True
        if job.agent != self.run.agent.id or job.created_by == BUILT_IN:
            return False
        audiences = (job.plan.recipient.audience, job.plan.chat.audience if job.plan.chat else None)
        readable = self.authority.audience == OWNER_AUDIENCE or self.authority.audience in audiences
        return readable and (self.authority.owner or job.created_by == name_of(self.authority))
