-- Inserts processes. Returns each one's id and the seconds until it is due. One whose key is taken is left out.
CREATE FUNCTION orchestrator_create(_processes jsonb) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    inserted jsonb;
BEGIN
    WITH new AS (
        SELECT *, coalesce(run_at, orchestrator_now() + make_interval(secs => run_in)) AS due
        FROM jsonb_to_recordset(_processes) AS (
            id uuid, name text, arguments text, labels jsonb, parent_id uuid, key text, key_scope text,
            key_digest uuid, run_at timestamptz, run_in float8, total_timeout float8, inherited text, place bigint,
            captured text, by_position integer, expires_at timestamptz, expires_after float8, scheduled_for timestamptz,
            fair text, weight float8, debounce text, debounce_key uuid, sealed_debounce_key text, debounce_slack float8)
    ), stored AS (
        INSERT INTO orchestrator_process (
            id, version, state, due_at, name, arguments, labels, parent_id, key, key_scope, key_digest, total_timeout,
            inherited, place, captured, by_position, expires_at, expires_after, scheduled_for, fair, weight, debounce,
            debounce_key, sealed_debounce_key, debounce_until, called_at, paused_above)
        SELECT id, 0, CASE WHEN due > orchestrator_now() OR debounce IS NOT NULL THEN 'scheduled' ELSE 'running' END, due, name, arguments,
            labels, parent_id, key, key_scope, key_digest, total_timeout, inherited, place, captured, by_position,
            coalesce(expires_at, greatest(due, orchestrator_now()) + make_interval(secs => expires_after)), expires_after,
            scheduled_for, fair, weight, debounce, debounce_key, sealed_debounce_key, due + make_interval(secs => debounce_slack),
            CASE WHEN debounce IS NOT NULL THEN orchestrator_now() END, coalesce((
                SELECT state = 'paused' OR paused_above AND intent IS NULL FROM orchestrator_process WHERE id = new.parent_id), false)
        FROM new
        ON CONFLICT (key_digest) WHERE key_digest IS NOT NULL DO NOTHING
        RETURNING id, due_at
    )
    SELECT jsonb_agg(jsonb_build_array(id, extract(epoch FROM due_at - orchestrator_now()))) INTO inserted FROM stored;
    RETURN coalesce(inserted, '[]');
END $$;
