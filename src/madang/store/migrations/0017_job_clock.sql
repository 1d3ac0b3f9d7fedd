-- What the clock read when a job's `wake_at` was set. If that lies in the future, the clock has been set back since.
ALTER TABLE jobs ADD COLUMN set_at DOUBLE PRECISION;
CREATE INDEX jobs_by_set_at ON jobs (set_at);
