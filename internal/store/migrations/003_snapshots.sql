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
