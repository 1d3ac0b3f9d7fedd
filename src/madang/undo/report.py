"""What an undo did, or would do."""

from dataclasses import dataclass, field

from madang.core.codec import Json, storable
from madang.core.printable import printable
from madang.store.undos import UNDO_PREFIX

_LINES = 15  # of each list, in a chat


@dataclass(slots=True)
class UndoReport:
    """Each item has a `kind`, a `name` and a `detail`. A conflict may also have a `diff`."""

    run_id: str
    undo_id: str | None = None  # None if nothing was changed
    undone: list[Json] = field(default_factory=list)
    kept: list[Json] = field(default_factory=list)
    conflicts: list[Json] = field(default_factory=list)
    irreversible: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        lists = {"undone": self.undone, "kept": self.kept, "conflicts": self.conflicts}
        irreversible = [item("act", act, "") for act in dict.fromkeys(self.irreversible)]
        return {"runId": self.run_id, "undoId": self.undo_id, **lists, "irreversible": irreversible}


def item(kind: str, name: str, detail: str) -> Json:
    return {"kind": kind, "name": storable(name), "detail": detail}


def worded(report: Json, *, chat: bool = False) -> str:
    """For a chat, the lists are cut short and fenced, so that a file's name stays text."""
    run = report["runId"]
    done = "Took back" if run.startswith(UNDO_PREFIX) else "Undid"
    if report["conflicts"]:
        parts = {f"Nothing was undone, because later edits conflict with {run}:": report["conflicts"]}
    else:
        parts = {
            f"{done if report['undoId'] else 'Would undo'} {run}:": report["undone"],
            "Kept:": report["kept"],
            "Cannot be taken back:": report["irreversible"],
        }
    blocks = []
    for title, items in parts.items():
        lines = []
        for it in items[: _LINES if chat else None]:
            lines.append(": ".join(filter(None, (it["name"], it["detail"]))).replace("\n", "\\n"))
            lines += [f"  {line}" for line in it.get("diff", "").splitlines()]
        if chat and len(items) > _LINES:
            lines.append(f"... and {len(items) - _LINES} more")
        text = printable("\n".join(line if chat else f"  {line}" for line in lines))
        if lines:
            blocks.append(f"{title}\n```\n{text.replace('```', '` ` `')}\n```" if chat else f"{title}\n{text}")
    return "\n".join(blocks)
