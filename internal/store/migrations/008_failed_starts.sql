-- The newest run of a thread in which a later one was asked for and did not start. It is no longer the thread's last.
CREATE TABLE failed_starts (
    after_run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    failure   TEXT NOT NULL -- JSON
) STRICT;
