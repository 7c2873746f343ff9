-- What all nodes share. Each table but the last is one partition, so that it is read at one moment.

CREATE TABLE IF NOT EXISTS $keyspace.catalog (
    cluster text,
    kind text,                  -- 'keyspace', 'planned keyspace', 'token' or 'gateway'
    name text,                  -- of a token, its SHA-256
    definition text,            -- JSON
    revision bigint STATIC,     -- every change is a lightweight transaction on this
    schema_version int STATIC,
    PRIMARY KEY (cluster, kind, name)
) WITH $id;

CREATE TABLE IF NOT EXISTS $keyspace.nodes (
    cluster text,
    name text,
    heartbeat text,             -- JSON
    PRIMARY KEY (cluster, name)
) WITH $id AND default_time_to_live = 86400 AND gc_grace_seconds = 10800;

CREATE TABLE IF NOT EXISTS $keyspace.gateways (
    cluster text,
    name text,
    report text,                -- JSON: what it last said of itself
    PRIMARY KEY (cluster, name)
) WITH $id;

-- What a node has stored in the last minute, while clients of other nodes watch that keyspace.
CREATE TABLE IF NOT EXISTS $keyspace.news (
    run bigint,                 -- drawn each time that a node begins to write here
    page bigint,
    number bigint,
    news blob,                  -- compressed blocks
    PRIMARY KEY ((run, page), number)
) WITH $id AND default_time_to_live = 60 AND gc_grace_seconds = 0;
