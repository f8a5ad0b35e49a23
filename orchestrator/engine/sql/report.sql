-- Puts the outcomes of tasks or processes in the inbox of every process that has one of them as an open step. Returns
-- those processes. Of each it reads only the columns that `report` gives.
CREATE FUNCTION orchestrator_tell(_ended orchestrator_task[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    told uuid[];
BEGIN
    WITH sent AS (
        INSERT INTO orchestrator_message (
            process_id, kind, step_id, name, outcome, payload, error, error_type, error_reason)
        SELECT
            step.process_id, 'outcome', step.id, (work).id::text, (work).state, (work).result, (work).error,
            (work).error_type, (work).error_reason
        FROM (SELECT unnest(_ended) AS work) ended, LATERAL (
            SELECT id, process_id FROM orchestrator_step WHERE target_id = (work).id AND state = 'open' OFFSET 0) step
        RETURNING process_id
    )
    SELECT array_agg(DISTINCT process_id) INTO told FROM sent;
    RETURN coalesce(told, '{}');
END $$;

-- The same for one whose outcome is stored already.
CREATE FUNCTION orchestrator_report(_id uuid) RETURNS uuid[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    work orchestrator_task;
BEGIN
    SELECT id, state, result, error, error_type, error_reason FROM orchestrator_task WHERE id = _id
    UNION ALL SELECT id, state, result, error, error_type, error_reason FROM orchestrator_process WHERE id = _id
    INTO work.id, work.state, work.result, work.error, work.error_type, work.error_reason;
    RETURN orchestrator_tell(ARRAY[work]);
END $$;
