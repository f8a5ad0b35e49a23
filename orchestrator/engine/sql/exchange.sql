-- Every finish and every start. Returns a verdict for each ending, in the order given, and then the other verdicts.
-- It is one statement, so a worker that freezes here holds no lock. Locks go task or step first, then its ticket.
-- A row that somebody else has locked is skipped, and its neighbours go on.
--
-- `finish` and `start` judge row by row, and then each table is written once, since PostgreSQL spends more on setting a
-- statement up than on a row. Those writes find their rows by `= ANY`: a join by `=` could be planned, while a table is
-- empty, as a scan of all of it. The two functions' `changes` are rows of tasks with only the columns that are written below.
CREATE FUNCTION orchestrator_exchange(
    _endings jsonb, _picks bigint[], _lease bigint, _request bigint, _pid integer, _room bigint
) RETURNS json[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET lock_timeout = '500ms' AS $$
DECLARE
    finished record;
    started record;
    verdicts json[] = '{}';
    changes orchestrator_task[];
    free_slots integer = cardinality(_picks);
BEGIN
    IF _endings <> '[]' THEN
        finished = orchestrator_finish(_endings);
        verdicts = finished.verdicts;
        changes = finished.changes;
        free_slots = free_slots - finished.locked;
    END IF;
    IF cardinality(_picks) > 0 THEN
        started = orchestrator_start(_picks, free_slots, _lease, _request, _pid, _room);
        verdicts = verdicts || started.verdicts;
        changes = changes || started.changes;
    END IF;
    IF changes IS NOT NULL THEN
        UPDATE orchestrator_task t
        SET version = t.version + 1, state = n.state, ticket = n.ticket, fence = n.fence, wish = NULL,
            resting_for = n.resting_for, due_at = n.due_at, finished_at = n.finished_at, result = n.result, error = n.error,
            error_type = n.error_type, error_reason = n.error_reason,
            error_cause = CASE WHEN n.state = 'failed' THEN n.error_cause END,
            attempts = coalesce(n.attempts, t.attempts), failures = coalesce(n.failures, t.failures),
            crashes = coalesce(n.crashes, t.crashes), started_at = coalesce(t.started_at, n.started_at),
            deadline = coalesce(t.deadline, n.deadline),
            key_digest = CASE WHEN n.finished_at IS NULL OR t.key_scope <> 'unfinished' THEN t.key_digest END
        FROM unnest(changes) n WHERE t.id = ANY (ARRAY[n.id]);
    END IF;
    RETURN verdicts;
END $$;
