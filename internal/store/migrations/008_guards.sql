-- The last network of each template, which still binds its boxes once the template is gone.
CREATE TABLE template_networks (
    template TEXT PRIMARY KEY,
    network  TEXT NOT NULL -- JSON
) STRICT;

-- The newest certificates that have logged in. The holder is an owner, but by the certificate's word, which no rename changes.
CREATE TABLE held_certificates (
    id          INTEGER PRIMARY KEY,
    holder      TEXT NOT NULL,
    certificate BLOB NOT NULL
) STRICT;
CREATE INDEX held_certificates_by_holder ON held_certificates (holder);
