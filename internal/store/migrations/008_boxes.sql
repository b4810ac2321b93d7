-- Where a box's workspace was last seen, in its backend's words; '' if it has not been seen yet.
ALTER TABLE boxes ADD COLUMN engine TEXT NOT NULL DEFAULT '';
-- The box is stopped, and its before_stop succeeded when it did.
ALTER TABLE boxes ADD COLUMN settled INTEGER NOT NULL DEFAULT 0;
