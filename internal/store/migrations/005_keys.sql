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
