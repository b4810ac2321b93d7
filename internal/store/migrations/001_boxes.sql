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
    UNIQUE (owner, thread)
) STRICT;

CREATE INDEX boxes_to_stop ON boxes (used_at + idle_stop) WHERE running AND idle_stop > 0;
CREATE INDEX boxes_to_delete ON boxes (used_at + delete_after) WHERE delete_after > 0;
