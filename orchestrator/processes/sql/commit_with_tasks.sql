-- The commonest decision, which starts tasks and nothing else, in one round trip.
-- Returns the answers of `commit` and `enqueue`, or NULL if the process's version has moved.
CREATE OR REPLACE FUNCTION orchestrator_commit_with_tasks(_id uuid, _version bigint, _decision jsonb, _tasks jsonb)
RETURNS jsonb LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    due_in float8 = orchestrator_commit(_id, _version, _decision);
BEGIN
    RETURN CASE WHEN due_in IS NOT NULL THEN jsonb_build_array(due_in, orchestrator_enqueue(_tasks)) END;
END $$;
