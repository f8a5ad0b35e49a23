-- The one guarded write that ends an attempt or a task. `transitions.py` decides the move.
-- Returns the processes that it has told, or NULL, having written nothing, if the task's version has moved.
CREATE OR REPLACE FUNCTION orchestrator_move(
    _id uuid, _version bigint, _ticket bigint, _fence bigint, _result text, _move jsonb
) RETURNS uuid[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _state text = _move ->> 'state';
    final boolean = _state IN ('completed', 'failed', 'canceled');
    _now timestamptz = orchestrator_now();
    back_at timestamptz = _now + make_interval(secs => (_move ->> 'delay')::float8);
    may_be_a_step boolean;
    needs_nothing boolean;
BEGIN
    UPDATE orchestrator_task
    SET version = version + 1, state = _state, fence = NULL, wish = NULL, result = _result,
        error = _move ->> 'error', error_type = _move ->> 'error_type', error_reason = _move ->> 'error_reason',
        failures = (_move ->> 'failures')::integer, crashes = (_move ->> 'crashes')::integer,
        resting_for = _move ->> 'resting_for',
        ticket = CASE WHEN _state = 'waiting' THEN ticket END,
        due_at = CASE WHEN _state = 'scheduled' THEN back_at END,
        finished_at = CASE WHEN final THEN _now END,
        key_digest = CASE WHEN NOT (final AND key_scope = 'unfinished') THEN key_digest END
    WHERE id = _id AND version = _version
    RETURNING parent_id IS NOT NULL OR key IS NOT NULL, resource_keys IS NULL AND limits IS NULL
    INTO may_be_a_step, needs_nothing;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    IF _fence IS NOT NULL THEN
        -- A task may poll for weeks, so only its latest poll is kept.
        IF _move ->> 'outcome' = 'poll' THEN
            DELETE FROM orchestrator_attempt WHERE task_id = _id AND outcome = 'poll';
        END IF;
        UPDATE orchestrator_attempt
        SET ended_at = _now, outcome = _move ->> 'outcome', error = _move ->> 'attempt_error',
            error_class = _move ->> 'error_class', traceback = _move ->> 'traceback',
            progress = _move -> 'progress'
        WHERE id = _fence;
    END IF;

    IF _state = 'waiting' THEN
        UPDATE orchestrator_ticket SET ready_at = back_at, synced = false WHERE number = _ticket;
    ELSIF _fence IS NOT NULL AND needs_nothing THEN
        DELETE FROM orchestrator_ticket WHERE number = _ticket;
    ELSIF _ticket IS NOT NULL THEN
        PERFORM orchestrator_leave(_ticket, _fence IS NOT NULL);
    END IF;

    IF final AND may_be_a_step THEN
        RETURN orchestrator_report(
            _id, _state, _result, _move ->> 'error', _move ->> 'error_type', _move ->> 'error_reason');
    END IF;
    RETURN '{}';
END $$;
