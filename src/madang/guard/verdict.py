"""What the guard makes of one call."""

from dataclasses import dataclass

from madang.store.approvals import Grant


@dataclass(frozen=True, slots=True)
class Concern:
    """One reason to ask. `what` follows "it would", and a stranger may have chosen part of it."""

    what: str
    grant: Grant | None = None  # what "always" keeps. None: asked every time

    @classmethod
    def of_host(cls, host: str, what: str) -> "Concern":
        return cls(what, Grant("host", host, f"sending anything to {host}"))

    @classmethod
    def of_recipient(cls, name: str, service: str = "") -> "Concern":
        """Without a service, the name means the same everywhere, as a mail address does."""
        shown = f"{name} ({service})" if service else name
        grant = Grant("recipient", f"{service}:{name}", f"sending anything to {shown}")
        return cls(f"send to or involve {shown}, whom you did not name", grant)

    @classmethod
    def of_tool(cls, name: str, what: str) -> "Concern":
        return cls(what, Grant("tool", name, f"using {name} after outside text"))


@dataclass(frozen=True, slots=True)
class Verdict:
    """A call's concerns. If it has none, `why` says why it is free."""

    why: str
    concerns: tuple[Concern, ...] = ()
    own_words: bool = False  # what it saves is the requester's own

    @classmethod
    def unless(cls, why: str, *concerns: Concern | None) -> "Verdict":
        return cls(why, tuple(dict.fromkeys(filter(None, concerns))))
