-- What a model is sent. A conversation is its messages, and goes with its box.
CREATE TABLE messages (
    box          TEXT NOT NULL REFERENCES boxes ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    position     INTEGER NOT NULL, -- from 0
    message      TEXT NOT NULL, -- JSON
    PRIMARY KEY (box, conversation, position)
) STRICT;

CREATE TABLE runs (
    id           TEXT PRIMARY KEY,
    box          TEXT NOT NULL REFERENCES boxes ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    agent        TEXT NOT NULL,
    model        TEXT NOT NULL,
    dir          TEXT NOT NULL,
    status       TEXT NOT NULL,
    started_at   INTEGER NOT NULL,
    updated_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX runs_by_box ON runs (box, started_at);
CREATE INDEX runs_unfinished ON runs (id) WHERE status = 'running';

-- What a user is shown.
CREATE TABLE events (
    run      TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    position INTEGER NOT NULL, -- from 0
    event    TEXT NOT NULL, -- JSON
    PRIMARY KEY (run, position)
) STRICT;

-- A job is recorded before the guest starts it, and is open until the guest has forgotten it.
CREATE TABLE jobs (
    id       TEXT PRIMARY KEY,
    box      TEXT NOT NULL REFERENCES boxes ON DELETE CASCADE,
    number   INTEGER NOT NULL, -- what the model calls it
    run      TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    call     TEXT NOT NULL,
    terminal INTEGER NOT NULL,
    seen     INTEGER NOT NULL DEFAULT 0, -- bytes of output that the model has been given
    open     INTEGER NOT NULL DEFAULT 1,
    UNIQUE (box, number)
) STRICT;
CREATE INDEX jobs_by_run ON jobs (run);
CREATE INDEX jobs_open ON jobs (box) WHERE open;
