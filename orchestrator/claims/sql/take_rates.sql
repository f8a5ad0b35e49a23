-- Counts a start against each of a task's rates, or against none. `_rates` maps each key to [starts, seconds].
-- Returns NULL on success, and otherwise the moment at which to come back. `_reserved` is the one that it was promised.
CREATE OR REPLACE FUNCTION orchestrator_take_rates(_rates jsonb, _reserved timestamptz) RETURNS timestamptz
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    wanted record;
    rate orchestrator_rate;
    free_at timestamptz;
    come_back timestamptz;
    has_turn boolean;
BEGIN
    FOR wanted IN
        SELECT key::bigint, (value ->> 0)::bigint AS starts, make_interval(secs => (value ->> 1)::float8) AS period
        FROM jsonb_each(_rates) ORDER BY 1
    LOOP
        INSERT INTO orchestrator_rate AS r (id, starts, reserved_until) VALUES (wanted.key, 0, 'epoch')
        ON CONFLICT (id) DO UPDATE SET starts = r.starts RETURNING * INTO rate;

        -- A sliding window: this start must be a whole period after the one that is `starts` before it.
        SELECT counts_until INTO free_at FROM orchestrator_ratestart
        WHERE rate_id = wanted.key AND number = rate.starts + 1 - wanted.starts;
        -- One that is much later than its moment, since no worker was free, reserves anew.
        has_turn = coalesce(greatest(free_at, orchestrator_now()) < _reserved + interval '1 second', false);
        IF NOT has_turn AND greatest(free_at, rate.reserved_until) > orchestrator_now() THEN
            free_at = greatest(free_at, rate.reserved_until + wanted.period / wanted.starts);
            UPDATE orchestrator_rate SET reserved_until = free_at WHERE id = wanted.key;
        END IF;
        IF free_at > orchestrator_now() THEN
            come_back = greatest(come_back, free_at);
        END IF;
    END LOOP;

    IF come_back IS NULL THEN
        WITH counted AS (
            UPDATE orchestrator_rate SET starts = starts + 1
            WHERE id = ANY (ARRAY(SELECT key::bigint FROM jsonb_each(_rates))) RETURNING id, starts)
        INSERT INTO orchestrator_ratestart (rate_id, number, counts_until)
        SELECT id, starts, orchestrator_now() + make_interval(secs => (_rates -> id::text ->> 1)::float8) FROM counted
        ON CONFLICT (rate_id, number) DO UPDATE SET counts_until = excluded.counts_until;
    END IF;
    RETURN come_back;
END $$;
