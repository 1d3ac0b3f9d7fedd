-- What runs and undos have changed. The contents of files are kept in the state folder, under `undo`.
CREATE TABLE changes (
    n {serial},
    run_id TEXT NOT NULL,
    parent_run TEXT,
    kind TEXT NOT NULL,
    target TEXT NOT NULL,
    earlier TEXT NOT NULL,
    later TEXT NOT NULL,
    doubt TEXT NOT NULL,
    made_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX changes_by_run ON changes (run_id);
CREATE INDEX changes_by_parent ON changes (parent_run) WHERE parent_run IS NOT NULL;
CREATE INDEX changes_by_target ON changes (target, n);

-- `pending` is 1 until all of an undo's files are in place.
CREATE TABLE undos (
    n {serial},
    id TEXT NOT NULL UNIQUE,
    subject TEXT NOT NULL,
    session TEXT NOT NULL,
    caller TEXT NOT NULL,
    audience TEXT NOT NULL,
    pending BIGINT NOT NULL,
    made_at DOUBLE PRECISION NOT NULL
);
