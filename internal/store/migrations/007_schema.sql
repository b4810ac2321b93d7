CREATE TABLE meta (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- A resource is recorded before its backend makes it, and forgotten after its backend has removed it.
-- One that no box refers to is therefore work that was cut short, and can be removed.
CREATE TABLE resources (
    id      TEXT PRIMARY KEY,
    kind    TEXT NOT NULL CHECK (kind IN ('container', 'workspace')),
    backend TEXT NOT NULL
) STRICT;

-- A box is recorded once it is whole. Times are Unix milliseconds.
CREATE TABLE boxes (
    id            TEXT PRIMARY KEY,
    owner         TEXT NOT NULL,
    thread        TEXT NOT NULL,
    backend       TEXT NOT NULL,
    container     TEXT NOT NULL UNIQUE REFERENCES resources,
    workspace     TEXT NOT NULL UNIQUE REFERENCES resources,
    token         TEXT NOT NULL,
    template_name TEXT NOT NULL,
    template      TEXT NOT NULL, -- JSON, as it was when the container was made
    manifest      TEXT NOT NULL, -- JSON, or null
    labels        TEXT NOT NULL, -- a JSON object, or null
    ttl           INTEGER NOT NULL, -- its own lifetime in milliseconds, which beats the template's; 0 for none
    idle_stop     INTEGER NOT NULL, -- the lifetimes in force, in milliseconds; 0 for never
    delete_after  INTEGER NOT NULL,
    disk          INTEGER NOT NULL, -- the workspace's bytes when it last stopped
    running       INTEGER NOT NULL,
    notice        TEXT NOT NULL DEFAULT '', -- what its next user must be told
    created_at    INTEGER NOT NULL,
    used_at       INTEGER NOT NULL,
    metered_at    INTEGER NOT NULL DEFAULT 0, -- a running box's time up to this is in usage
    UNIQUE (owner, thread)
) STRICT;

CREATE INDEX boxes_running ON boxes (owner) WHERE running;
CREATE INDEX boxes_to_stop ON boxes (used_at + idle_stop) WHERE running AND idle_stop > 0;
CREATE INDEX boxes_to_delete ON boxes (used_at + delete_after) WHERE delete_after > 0;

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

-- An archive is recorded before it is written, and forgotten after it is deleted.
-- One that no snapshot refers to is therefore work that was cut short, and can be deleted.
CREATE TABLE archives (
    id    TEXT PRIMARY KEY,
    shelf TEXT NOT NULL -- 'state' or 's3'
) STRICT;

-- A snapshot is recorded once its archive is whole. It outlives the box that it was made of.
CREATE TABLE snapshots (
    owner      TEXT NOT NULL,
    name       TEXT NOT NULL,
    thread     TEXT NOT NULL,
    archive    TEXT NOT NULL UNIQUE REFERENCES archives,
    entries    INTEGER NOT NULL,
    size       INTEGER NOT NULL, -- of the archive
    created_at INTEGER NOT NULL,
    expires_at INTEGER, -- NULL for never
    PRIMARY KEY (owner, name)
) STRICT;
CREATE INDEX snapshots_expiring ON snapshots (expires_at) WHERE expires_at IS NOT NULL;

-- sealed is the value, encrypted with the key in the state directory.
CREATE TABLE secrets (
    owner   TEXT NOT NULL,
    name    TEXT NOT NULL,
    host    TEXT NOT NULL,
    header  TEXT NOT NULL,
    basic   TEXT NOT NULL,
    sealed  BLOB NOT NULL,
    updated INTEGER NOT NULL,
    PRIMARY KEY (owner, name)
) STRICT;

-- The keys of `key add`. Those of the authorized_keys file are never copied here.
CREATE TABLE added_keys (
    fingerprint TEXT PRIMARY KEY,
    owner       TEXT NOT NULL,
    added_by    TEXT NOT NULL, -- a fingerprint
    line        TEXT NOT NULL, -- as in authorized_keys
    added_at    INTEGER NOT NULL
) STRICT;

CREATE TABLE disabled_owners (
    owner TEXT NOT NULL PRIMARY KEY ON CONFLICT REPLACE
) STRICT;

-- A run records only its key's fingerprint. This is the certificate with which that key last started one.
CREATE TABLE certificates (
    fingerprint TEXT PRIMARY KEY,
    certificate BLOB NOT NULL,
    used_at     INTEGER NOT NULL
) STRICT;
CREATE INDEX certificates_by_use ON certificates (used_at);

-- What each owner has used, by the hour. It outlives runs and boxes. Box time has an empty model.
CREATE TABLE usage (
    owner         TEXT NOT NULL,
    hour          INTEGER NOT NULL, -- since 1970, in UTC
    model         TEXT NOT NULL,
    input_tokens  INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost          REAL NOT NULL,
    box_ms        INTEGER NOT NULL
) STRICT;
-- Not unique, so that rows can move to an owner who has some already.
CREATE INDEX usage_by_owner ON usage (owner, model, hour);

-- A row inserted here is added to the current hour.
CREATE VIEW add_usage AS SELECT owner, model, input_tokens, cached_tokens, output_tokens, cost, box_ms FROM usage;
CREATE TRIGGER add_usage_adds INSTEAD OF INSERT ON add_usage BEGIN
    INSERT INTO usage SELECT NEW.owner, unixepoch() / 3600, NEW.model, 0, 0, 0, 0, 0
        WHERE NOT EXISTS (SELECT 1 FROM usage WHERE owner = NEW.owner AND hour = unixepoch() / 3600 AND model = NEW.model);
    UPDATE usage SET input_tokens = input_tokens + NEW.input_tokens, cached_tokens = cached_tokens + NEW.cached_tokens,
            output_tokens = output_tokens + NEW.output_tokens, cost = cost + NEW.cost, box_ms = box_ms + max(NEW.box_ms, 0)
        WHERE rowid = (SELECT rowid FROM usage WHERE owner = NEW.owner AND model = NEW.model ORDER BY hour DESC LIMIT 1);
END;

-- Box time is counted here, so that no way of starting or stopping a box can miss it.
CREATE VIEW clock AS SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER) AS ms;

CREATE TRIGGER box_is_made AFTER INSERT ON boxes BEGIN
    UPDATE boxes SET metered_at = (SELECT ms FROM clock) WHERE id = NEW.id;
END;
CREATE TRIGGER box_starts_or_stops AFTER UPDATE OF running ON boxes BEGIN
    INSERT INTO add_usage SELECT OLD.owner, '', 0, 0, 0, 0, ms - OLD.metered_at FROM clock WHERE OLD.running;
    UPDATE boxes SET metered_at = (SELECT ms FROM clock) WHERE id = NEW.id;
END;
CREATE TRIGGER box_is_removed AFTER DELETE ON boxes WHEN OLD.running BEGIN
    INSERT INTO add_usage SELECT OLD.owner, '', 0, 0, 0, 0, ms - OLD.metered_at FROM clock;
END;

-- The files that an owner's agents find in /memories.
CREATE TABLE memories (
    owner      TEXT NOT NULL,
    name       TEXT NOT NULL,
    content    TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    PRIMARY KEY (owner, name)
) STRICT;

-- Runs from which notes are still to be drawn. An id is never used again, so one that is gone was forgotten.
CREATE TABLE lessons (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    owner      TEXT NOT NULL,
    model      TEXT NOT NULL,
    transcript TEXT NOT NULL
) STRICT;
CREATE INDEX lessons_by_owner ON lessons (owner);
