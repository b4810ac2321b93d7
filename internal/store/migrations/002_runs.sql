-- What a model is sent. A conversation is its messages, and goes with its box.
CREATE TABLE messages (
    box          TEXT NOT NULL REFERENCES boxes ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    position     INTEGER NOT NULL, -- from 0
    message      TEXT NOT NULL, -- JSON
    PRIMARY KEY (box, conversation, position)
) STRICT;

-- A run goes with its box, unless it was given an expiry first. It then has no box.
CREATE TABLE runs (
    id           TEXT PRIMARY KEY,
    owner        TEXT NOT NULL,
    thread       TEXT NOT NULL,
    box          TEXT REFERENCES boxes ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    status       TEXT NOT NULL,
    started_at   INTEGER NOT NULL,
    updated_at   INTEGER NOT NULL,
    expires_at   INTEGER,
    state        TEXT NOT NULL, -- JSON: how far it has come
    undone       INTEGER NOT NULL -- its changes were taken back, and the model has not been told
) STRICT;
CREATE INDEX runs_by_box ON runs (box, conversation);
CREATE INDEX runs_by_owner ON runs (owner);
CREATE INDEX runs_unfinished ON runs (id) WHERE status = 'running';
CREATE INDEX runs_to_expire ON runs (expires_at) WHERE expires_at IS NOT NULL;

-- What a run was asked for. It can be large, and unlike the run's row is not written at each step.
CREATE TABLE requests (
    run     TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    request TEXT NOT NULL -- JSON
) STRICT;

-- What a user is shown.
CREATE TABLE events (
    run      TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    position INTEGER NOT NULL, -- from 0
    event    TEXT NOT NULL, -- JSON
    PRIMARY KEY (run, position)
) STRICT;

-- A job is recorded before the guest starts it, and is open until the model has been told of its end.
CREATE TABLE jobs (
    id       TEXT PRIMARY KEY,
    box      TEXT NOT NULL REFERENCES boxes ON DELETE CASCADE,
    number   INTEGER NOT NULL, -- what the model calls it
    run      TEXT REFERENCES runs ON DELETE CASCADE,
    client   TEXT, -- in place of a run: the connection of an MCP client
    gateway  TEXT, -- the process that has that connection, while it lasts
    call     TEXT NOT NULL,
    user     TEXT NOT NULL, -- who it runs as
    terminal INTEGER NOT NULL,
    seen     INTEGER NOT NULL DEFAULT 0, -- bytes of output that the model has been given
    open     INTEGER NOT NULL DEFAULT 1,
    UNIQUE (box, number)
) STRICT;
CREATE INDEX jobs_by_run ON jobs (run);
CREATE INDEX jobs_of_clients ON jobs (client) WHERE client IS NOT NULL;
CREATE INDEX jobs_open ON jobs (box) WHERE open;
