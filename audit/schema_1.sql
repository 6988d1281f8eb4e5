-- The audit's tables. SQL users read sentinel.decisions, decision(), usage, settlements, renewals,
-- pauses, gaps and journals; the rest may change.

-- One row for each life of a node.
CREATE TABLE sentinel.journals (
    id text PRIMARY KEY,
    node text NOT NULL DEFAULT '',
    shipped_offset bigint NOT NULL,
    shipped_decisions bigint NOT NULL,
    shipped_until timestamptz,            -- every decision before this is here
    closed boolean NOT NULL DEFAULT false -- and there will be no more
) WITH (fillfactor = 50);

CREATE TABLE sentinel.gaps (
    minute timestamptz,
    journal text,
    cause text,
    node text NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    decisions bigint NOT NULL,
    PRIMARY KEY (minute, journal, cause)
);

-- Decisions that differ only in id, key and request id share a row, because PostgreSQL spends
-- microseconds on a row and its index entries, but only tens of nanoseconds on an array's element.
CREATE TABLE sentinel.decision_groups (
    at timestamptz NOT NULL,
    client text COLLATE "C" NOT NULL,
    node text NOT NULL,
    caller text COLLATE "C",
    allowed boolean NOT NULL,
    source text NOT NULL,
    reason text,
    cost jsonb, -- NULL for one request, which spares most rows its parsing and its bytes
    ids uuid[] NOT NULL,
    keys text[] COLLATE "C", -- NULL if all are
    request_ids text[] COLLATE "C",
    waited_ms integer -- NULL for 0
) PARTITION BY RANGE (at);
CREATE INDEX ON sentinel.decision_groups (client, at) WITH (deduplicate_items = off);
CREATE INDEX ON sentinel.decision_groups USING brin (at);

-- In place of an index on ids: when and for whom the ids of a block were given. Each shipment
-- adds a row for each block that it touches.
CREATE TABLE sentinel.id_blocks (
    id_block uuid NOT NULL, -- the ids without their last 12 bits
    first_at timestamptz NOT NULL,
    at timestamptz NOT NULL, -- of the last
    clients text[] COLLATE "C" NOT NULL
);
ALTER TABLE sentinel.id_blocks ALTER clients SET STORAGE EXTERNAL; -- not worth compressing
CREATE INDEX ON sentinel.id_blocks (id_block);
CREATE INDEX ON sentinel.id_blocks USING brin (at);

-- The first settlement of each decision to arrive, which is the one that the counts include.
CREATE TABLE sentinel.settlements (
    id uuid PRIMARY KEY,
    at timestamptz NOT NULL,
    node text NOT NULL,
    client text COLLATE "C" NOT NULL,
    caller text COLLATE "C",
    source text NOT NULL,
    decided_at timestamptz NOT NULL,
    reserved jsonb NOT NULL,
    cost jsonb NOT NULL
);
CREATE INDEX ON sentinel.settlements USING brin (at);

CREATE TABLE sentinel.events (
    id uuid,
    at timestamptz NOT NULL,
    node text NOT NULL,
    client text COLLATE "C" NOT NULL,
    caller text COLLATE "C",
    kind text NOT NULL,
    until timestamptz NOT NULL,
    key text COLLATE "C",
    author text
);
CREATE INDEX ON sentinel.events (kind, client, at);
CREATE INDEX ON sentinel.events USING brin (at);

CREATE VIEW sentinel.renewals AS
SELECT id, at, node, client, caller, until FROM sentinel.events WHERE kind = 'renewal';
CREATE VIEW sentinel.pauses AS
SELECT at, node, client, key, caller, author, until FROM sentinel.events WHERE kind = 'pause';

-- A row for each unit. Decisions are counted in the row of "requests".
CREATE TABLE sentinel.counts_by_minute (
    client text COLLATE "C",
    at timestamptz,
    caller text COLLATE "C",
    source text COLLATE "C",
    unit text COLLATE "C",
    allowed bigint NOT NULL,
    denied bigint NOT NULL,
    charged numeric NOT NULL,
    PRIMARY KEY (client, at, caller, source, unit)
) WITH (fillfactor = 90);
CREATE INDEX ON sentinel.counts_by_minute USING brin (at);
CREATE TABLE sentinel.counts_by_hour (LIKE sentinel.counts_by_minute INCLUDING ALL)
    WITH (fillfactor = 90);
CREATE INDEX counts_in_outage ON sentinel.counts_by_minute (client, at)
    WHERE source IN ('fallback', 'none');

CREATE TABLE sentinel.refusals_by_hour (
    client text COLLATE "C",
    at timestamptz,
    key text COLLATE "C",
    denied bigint NOT NULL,
    PRIMARY KEY (client, at, key)
) WITH (fillfactor = 90);
CREATE INDEX ON sentinel.refusals_by_hour USING brin (at);

CREATE FUNCTION sentinel.from_ms(ms bigint) RETURNS timestamptz
LANGUAGE sql STABLE AS $$ SELECT timestamptz 'epoch' + ms * interval '1 millisecond' $$;

-- Attaching a table, unlike creating a partition, does not wait for running queries.
CREATE FUNCTION sentinel.add_day(ms bigint) RETURNS void
LANGUAGE plpgsql SET timezone = 'UTC' SET datestyle = 'ISO' AS $$
DECLARE
    day timestamptz := date_trunc('day', sentinel.from_ms(ms));
    name text := 'decision_groups_' || to_char(day, 'YYYYMMDD');
BEGIN
    PERFORM pg_advisory_xact_lock('sentinel.decision_groups'::regclass::bigint);
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'sentinel' AND tablename = name) THEN
        RETURN;
    END IF;
    -- Compressing a row would cost more than all else that is done to it.
    EXECUTE format('CREATE TABLE sentinel.%I (LIKE sentinel.decision_groups INCLUDING CONSTRAINTS)
                    WITH (toast_tuple_target = 8160)', name);
    EXECUTE format('ALTER TABLE sentinel.decision_groups ATTACH PARTITION sentinel.%I
                    FOR VALUES FROM (%L) TO (%L)', name, day, day + interval '1 day');
END $$;

-- Dropping waits for running queries, and workers would queue behind it, so it soon gives up.
CREATE FUNCTION sentinel.drop_days(before timestamptz) RETURNS void
LANGUAGE plpgsql SET timezone = 'UTC' SET lock_timeout = '500ms' AS $$
DECLARE
    name text;
BEGIN
    PERFORM pg_advisory_xact_lock('sentinel.decision_groups'::regclass::bigint);
    FOR name IN SELECT tablename FROM pg_tables
                WHERE schemaname = 'sentinel' AND tablename ~ '^decision_groups_[0-9]{8}$'
                  AND right(tablename, 8) < to_char(before, 'YYYYMMDD') LOOP
        EXECUTE format('DROP TABLE sentinel.%I', name);
    END LOOP;
END $$;

CREATE FUNCTION sentinel.id_block(id uuid) RETURNS uuid
LANGUAGE sql IMMUTABLE AS $$ SELECT (left(id::text, -3) || '000')::uuid $$;

-- Each decision beside its group, on which a condition is cheaper. unnest() in a select list is
-- twice as fast as in FROM.
CREATE VIEW sentinel.decision_members AS
SELECT at, client, node, caller, allowed, source, reason, ids, keys, request_ids, d.*,
       coalesce(waited_ms, 0) AS waited_ms, coalesce(cost, '{"requests": 1}') AS cost
FROM sentinel.decision_groups,
    LATERAL (SELECT unnest(ids) AS id, unnest(keys) AS key, unnest(request_ids) AS request_id) d;

CREATE VIEW sentinel.decisions AS
SELECT id, d.at, d.node, d.client, key, d.caller, request_id, coalesce(s.cost, d.cost) AS cost,
       allowed, d.source, reason, waited_ms, reserved, s.at AS settled_at
FROM sentinel.decision_members d LEFT JOIN sentinel.settlements s USING (id);

-- The view cannot use an index for a condition on its ids. This does.
CREATE FUNCTION sentinel.decision(wanted uuid) RETURNS SETOF sentinel.decisions
LANGUAGE sql STABLE ROWS 1 SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT id, d.at, d.node, d.client, key, d.caller, request_id, coalesce(s.cost, d.cost),
           allowed, d.source, reason, waited_ms, reserved, s.at
    FROM (SELECT member.* FROM sentinel.id_blocks b, unnest(clients) name,
              LATERAL (SELECT * FROM sentinel.decision_members
                       WHERE client = name AND at BETWEEN b.first_at AND b.at
                         AND wanted = ANY (ids) AND id = wanted LIMIT 1) member
          WHERE b.id_block = sentinel.id_block(wanted) LIMIT 1) d
        LEFT JOIN sentinel.settlements s USING (id)
$$;

CREATE VIEW sentinel.usage AS
SELECT at AS minute, client, nullif(caller, '') AS caller, source, sum(allowed)::bigint AS allowed,
       sum(denied)::bigint AS denied, jsonb_object_agg(unit, charged) AS charged
FROM sentinel.counts_by_minute c
GROUP BY client, at, c.caller, source;
