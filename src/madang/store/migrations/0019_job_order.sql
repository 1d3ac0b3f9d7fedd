-- The order in which jobs are listed, so that the first few are found without reading the rest.
CREATE INDEX jobs_soonest ON jobs ((wake_at IS NULL), wake_at, id);
DROP INDEX jobs_by_agent;
CREATE INDEX jobs_by_agent ON jobs (agent, (wake_at IS NULL), wake_at, id);
