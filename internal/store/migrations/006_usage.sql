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
CREATE INDEX usage_by_owner ON usage (owner, hour, model);
