-- Gives a ticket a slot of each of its limits, in key order. `_limits` maps each key to its number of slots.
-- Returns NULL on success, and otherwise the holders of a limit that is full.
CREATE OR REPLACE FUNCTION orchestrator_take_slots(_number bigint, _limits jsonb) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    wanted record;
    free bigint;
BEGIN
    FOR wanted IN SELECT key::bigint, value::bigint AS slots FROM jsonb_each_text(_limits) ORDER BY 1 LOOP
        -- Tickets that start together try different slots, so the first guess is usually right.
        free = mod(_number, wanted.slots);
        LOOP
            INSERT INTO orchestrator_holding (ticket_id, resource, slot) VALUES (_number, wanted.key, free)
            ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;

            WITH taken AS (
                SELECT slot FROM orchestrator_holding
                WHERE int8range(resource, resource, '[]') && int8range(wanted.key, wanted.key, '[]'))
            SELECT min(slot) INTO free
            FROM (SELECT 0 AS slot UNION SELECT slot + 1 FROM taken EXCEPT SELECT slot FROM taken) gaps
            WHERE slot < wanted.slots;
            IF free IS NULL THEN
                RETURN ARRAY(
                    SELECT ticket_id FROM orchestrator_holding
                    WHERE int8range(resource, resource, '[]') && int8range(wanted.key, wanted.key, '[]'));
            END IF;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;
