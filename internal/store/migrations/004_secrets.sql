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
