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
-- A running box's time up to metered_at is in usage.
ALTER TABLE boxes ADD COLUMN metered_at INTEGER NOT NULL DEFAULT 0;
CREATE VIEW clock AS SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER) AS ms;
UPDATE boxes SET metered_at = (SELECT ms FROM clock);
CREATE INDEX boxes_running ON boxes (owner) WHERE running;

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
