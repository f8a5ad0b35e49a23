-- The commonest decision, which enqueues tasks and does nothing else. With a lease, it starts the first of them too.
-- Returns the answers of `commit`, `enqueue` and `exchange`, or NULL if the process's version has moved.
CREATE FUNCTION orchestrator_commit_with_tasks(
    _id uuid, _version bigint, _decision jsonb, _tasks jsonb, _lease bigint, _request bigint, _pid integer
) RETURNS json LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    due_in float8 = orchestrator_commit(_id, _version, _decision);
    stored json;
    verdicts json[];
BEGIN
    IF due_in IS NULL THEN
        RETURN NULL;
    END IF;
    stored = orchestrator_enqueue(_tasks);
    IF _lease IS NOT NULL THEN
        verdicts = orchestrator_exchange('[]', ARRAY[(stored #>> '{0,0,0}')::bigint], _lease, _request, _pid, NULL);
    END IF;
    RETURN json_build_array(due_in, stored, verdicts[1] -> 'job');
END $$;
