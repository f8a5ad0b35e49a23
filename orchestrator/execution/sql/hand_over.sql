-- Ends one task and starts the next in the same commit. It takes the arguments of `move`, then those of `start`.
-- Returns both answers, or NULL, having written nothing, if the first task's version has moved.
CREATE OR REPLACE FUNCTION orchestrator_hand_over(
    _id uuid, _version bigint, _ticket bigint, _fence bigint, _result text, _move jsonb,
    _next bigint, _worker bigint, _pid integer
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    told uuid[] = orchestrator_move(_id, _version, _ticket, _fence, _result, _move);
BEGIN
    RETURN CASE WHEN told IS NOT NULL THEN jsonb_build_array(told, orchestrator_start(_next, _worker, _pid)) END;
END $$;
