-- The one way into the line. Of each owner it reads only the columns that `rejoin` gives.
-- Its `_claims` map each resource's key to whether it is exclusive. Returns the gate's entries.
-- The caller has just drawn the tickets from their sequence, which caches nothing, so numbers rise in that order.
-- With `FROM unnest(_owners)`, a kept plan could break when a later release drops a column of the tasks' table.
CREATE FUNCTION orchestrator_join(_owners orchestrator_task[], _claims jsonb[]) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    entries json;
BEGIN
    WITH joining AS (
        SELECT
            (o).ticket, coalesce((o).place, (o).ticket) AS place, (o).id, (o).name,
            concat_ws('@', (o).queue, (o).runs_on) AS queue, (o).priority, (o).limits, claims,
            CASE WHEN (o).fair IS NOT NULL OR NOT (o).keep_limits THEN jsonb_strip_nulls(jsonb_build_object(
                'fair', left(md5((o).fair), 16), 'weight', (o).weight, 'yields', CASE WHEN NOT (o).keep_limits THEN true END))
            END AS traits
        FROM (SELECT unnest(_owners) AS o, unnest(_claims) AS claims) owners WHERE (o).ticket IS NOT NULL
    ), tickets AS (
        INSERT INTO orchestrator_ticket (number, place, owner_id, label, queue, priority, limits, traits)
        SELECT ticket, place, id, name, queue, priority, limits, traits FROM joining
    )
    SELECT json_agg(json_build_array(ticket, place, coalesce(claims, '{}'), queue, priority, name, limits, traits))
    INTO entries FROM joining;
    IF array_remove(_claims, NULL) <> '{}' THEN
        INSERT INTO orchestrator_claim (ticket_id, place, resource, exclusive)
        SELECT (o).ticket, coalesce((o).place, (o).ticket), claim.key::bigint, claim.value::boolean
        FROM (SELECT unnest(_owners) AS o, unnest(_claims) AS claims) owners, jsonb_each_text(claims) claim
        WHERE (o).ticket IS NOT NULL;
    END IF;
    RETURN coalesce(entries, '[]');
END $$;
