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
