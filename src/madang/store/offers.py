"""Approvals that no run waits for: offers to allow what unattended work was refused."""

from madang.core.codec import decode
from madang.core.delivery import Outgoing
from madang.core.identity import Destination
from madang.store.approvals import Approval, Question, insert_approval
from madang.store.database import Queries, Tx, transaction
from madang.store.outbox import insert_delivery

# An offer's `run_id` is this, then the job or the kind of work.
UNATTENDED = "unattended:"
_MOST_OPEN = 20
_MOST_TOLD = 3


class Offers(Queries):
    """They are answered like any other approval."""

    @transaction
    def open_or_use(self, tx: Tx, fresh: Approval, notice: tuple[str, Destination, Outgoing]) -> tuple[str, str, bool]:
        """The id and state of the work's offer for this question, and whether the notice was put in the outbox.

        An `allow-once` is handed out once, and a `deny` stands. Notices stop while several are unanswered.
        """
        now = fresh.created_at
        tx.lock("approvals")
        row = tx.row(
            "SELECT id, state FROM approvals WHERE run_id = ? AND fingerprint = ? AND used = 0"
            " AND state <> 'allow-always' AND (state = 'deny' OR expires_at > ?)",
            *(fresh.run_id, fresh.fingerprint, now),
        )
        if row and row["state"] == "allow-once":
            tx.run("UPDATE approvals SET used = 1 WHERE id = ?", row["id"])
        elif row and row["state"] == "deny":  # so that it is not pruned while it is in use
            tx.run("UPDATE approvals SET expires_at = ? WHERE id = ?", fresh.expires_at, row["id"])
        if row:
            return row["id"], row["state"], False
        sql = "SELECT COUNT(*) AS n FROM approvals WHERE run_id = ? AND state = 'pending' AND expires_at > ?"
        unanswered = tx.rows(sql, fresh.run_id, now)[0]["n"]
        if unanswered < _MOST_OPEN:
            insert_approval(tx, fresh)
        if unanswered < _MOST_TOLD:
            insert_delivery(tx, *notice, None, now)
        return fresh.id, "pending", unanswered < _MOST_TOLD

    @transaction
    def withdraw(self, tx: Tx, work: str, text: str) -> None:
        """Ends the work's open offers for this command, which has been allowed in some other way."""
        for row in tx.rows("SELECT id, question FROM approvals WHERE run_id = ? AND state = 'pending'", work):
            if decode(Question, row["question"]).text == text:
                tx.run("UPDATE approvals SET state = 'cancelled', used = 1 WHERE id = ?", row["id"])
