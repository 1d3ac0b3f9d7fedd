-- A query must repeat the condition of a partial index word for word. tests/keeping/test_growth.py fails if one stops.
CREATE INDEX runs_by_agent ON runs (agent, n);
CREATE INDEX runs_of_chat ON runs (session, n) WHERE trigger = 'chat';
CREATE INDEX runs_unanswered ON runs (n) WHERE ended_at IS NOT NULL AND trigger <> 'command'
    AND (state <> 'ok' OR (trigger = 'chat' AND outcome LIKE '%"silent":true%'));
DROP INDEX runs_unattended;
CREATE INDEX runs_by_kind ON runs (trigger, state, n) WHERE trigger <> 'chat';
CREATE INDEX runs_by_agent_and_kind ON runs (agent, trigger, state, n) WHERE trigger <> 'chat';

CREATE INDEX channel_messages_unanswered ON channel_messages (account, seq)
    WHERE state IN ('skipped', 'refused', 'failed');
CREATE INDEX channel_messages_repeated ON channel_messages (repeated_at) WHERE repeats > 0;
CREATE INDEX channel_messages_own ON channel_messages (account, chat, thread, state) WHERE state = 'own';
CREATE INDEX channel_messages_heard ON channel_messages (account, chat, at) WHERE state NOT IN ('own', 'notice');
CREATE INDEX channel_messages_by_id ON channel_messages (id);

CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_agent ON jobs (agent);
CREATE INDEX jobs_by_account ON jobs (account, id) WHERE wake_at IS NOT NULL;
CREATE INDEX jobs_by_delivery ON jobs (last_delivery);
CREATE INDEX jobs_troubled ON jobs (id) WHERE troubled = 1;
CREATE INDEX job_runs_by_age ON job_runs (due_at, job);

CREATE INDEX approvals_by_time ON approvals (created_at);
CREATE INDEX delegations_open_by_requester ON delegations (requester, n) WHERE ended_at IS NULL;

-- What the clean-ups delete, so that they need not read what they keep.
-- The `window_start` at which the session was last found to hold no ended conversation.
ALTER TABLE sessions ADD COLUMN swept_to BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_unswept ON sessions (key) WHERE window_start > swept_to;
CREATE INDEX sessions_one_off ON sessions (created_at) WHERE key LIKE '%:openai:%' OR key LIKE '%:subagent:%';
CREATE INDEX sessions_isolated ON sessions (updated_at)
    WHERE key LIKE '%:cron:%' OR key LIKE '%:hook:isolated:%' OR key LIKE '%:flow:%';
CREATE INDEX runs_isolated ON runs (ended_at)
    WHERE session LIKE '%:cron:%' OR session LIKE '%:hook:isolated:%' OR session LIKE '%:flow:%';
CREATE INDEX runs_quiet ON runs (ended_at) WHERE trigger = 'heartbeat' AND outcome LIKE '%"silent":true%';
-- 1 for a run that may have no entry left to show.
ALTER TABLE runs ADD COLUMN spent BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_spent ON runs (ended_at) WHERE spent = 1;
CREATE INDEX outbox_without_run ON outbox (run_id, created_at) WHERE run_id IS NULL AND state = 'sent';

ALTER TABLE records ADD COLUMN expires_at DOUBLE PRECISION;
CREATE INDEX records_by_expiry ON records (expires_at) WHERE expires_at IS NOT NULL;
UPDATE records SET expires_at = (SELECT MAX(updated_at) FROM sessions) + 180 * 86400
    WHERE kind IN ('bot_loops', 'backend-conversation') OR key LIKE 'email:%:thread:%' OR key LIKE 'email:%:mails:%';

ALTER TABLE channel_seen ADD COLUMN session TEXT;
UPDATE channel_seen SET session = s.key FROM sessions s WHERE s.transcript_id = channel_seen.transcript_id;
DELETE FROM channel_seen WHERE session IS NULL;
CREATE INDEX channel_seen_by_session ON channel_seen (session, transcript_id);

-- The latest sessions whose entries changed outside a run, for the search index to follow.
CREATE TABLE rewrites (
    n {serial},
    agent TEXT NOT NULL,
    session TEXT NOT NULL
);
CREATE INDEX rewrites_by_agent ON rewrites (agent, n);
