-- Inserts tasks, and puts those that are due in the line, in the order given.
-- Returns, by id, each one's ticket and the seconds until it is due. One whose key is taken is left out.
CREATE OR REPLACE FUNCTION orchestrator_enqueue(_tasks jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    new record;
    due timestamptz;
    drawn bigint;
    inserted jsonb[] = '{}';
BEGIN
    FOR new IN SELECT * FROM jsonb_to_recordset(_tasks) AS (
        id uuid, name text, arguments text, labels jsonb, parent_id uuid, key text, key_scope text, key_digest uuid,
        run_at timestamptz, run_in float8, total_timeout float8, queue text, priority integer, resources text,
        claims jsonb, place bigint, inherited text, resource_keys jsonb, limits jsonb, rates jsonb,
        throttles text, trace text,
        retries integer, backoff float8, keep_place boolean, crash_retries integer,
        timeout float8, heartbeat_timeout float8, atomic boolean)
    LOOP
        due = coalesce(new.run_at, orchestrator_now() + make_interval(secs => new.run_in));
        drawn = CASE WHEN due <= orchestrator_now() THEN nextval('orchestrator_ticket_number_seq') END;

        INSERT INTO orchestrator_task (
            id, version, state, ticket, joined_at, due_at, name, arguments, labels, parent_id, key, key_scope, key_digest,
            total_timeout, queue, priority, resources, retries, backoff, keep_place, crash_retries, timeout,
            heartbeat_timeout, atomic, place, inherited, resource_keys, limits, rates, throttles, trace)
        VALUES (
            new.id, 0, CASE WHEN drawn IS NULL THEN 'scheduled' ELSE 'waiting' END, drawn,
            CASE WHEN drawn IS NOT NULL THEN orchestrator_now() END, CASE WHEN drawn IS NULL THEN due END,
            new.name, new.arguments, new.labels, new.parent_id, new.key,
            new.key_scope, new.key_digest, new.total_timeout, new.queue, new.priority, new.resources, new.retries,
            new.backoff, new.keep_place, new.crash_retries, new.timeout, new.heartbeat_timeout, new.atomic,
            new.place, new.inherited, new.resource_keys, new.limits, new.rates, new.throttles, new.trace)
        ON CONFLICT (key_digest) WHERE key_digest IS NOT NULL DO NOTHING;
        CONTINUE WHEN NOT FOUND;

        IF drawn IS NOT NULL THEN
            PERFORM orchestrator_join(
                drawn, coalesce(new.place, drawn), new.id, new.name, new.queue, new.priority, new.claims,
                new.limits);
        END IF;
        inserted = inserted || jsonb_build_array(new.id, drawn, extract(epoch FROM due - orchestrator_now()));
    END LOOP;
    RETURN to_jsonb(inserted);
END $$;
