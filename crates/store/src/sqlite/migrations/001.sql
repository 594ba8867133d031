CREATE TABLE keys (id INTEGER PRIMARY KEY, doc TEXT NOT NULL) STRICT;
CREATE TABLE known_upstreams (id BLOB PRIMARY KEY, doc TEXT NOT NULL) STRICT;
CREATE TABLE doubts (id BLOB PRIMARY KEY, doc TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- The one index that a call writes at a random place. Random writes are what a commit costs.
CREATE TABLE identities (id BLOB PRIMARY KEY, doc TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    tenant TEXT NOT NULL,
    upstream TEXT NOT NULL,
    account TEXT,
    subject TEXT,
    key TEXT,
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX calls_by_state ON calls (state) WHERE state <> 'completed';
CREATE INDEX calls_by_subject ON calls (subject) WHERE subject IS NOT NULL;

CREATE TABLE chunks (id BLOB PRIMARY KEY, doc BLOB NOT NULL) STRICT;

CREATE TABLE due (id BLOB PRIMARY KEY, at INTEGER NOT NULL, doc TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX due_by_time ON due (at);
