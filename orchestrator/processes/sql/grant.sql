-- The start of a picked hold: its holdings, and a message for its process. Locks go step first, then its ticket.
CREATE OR REPLACE FUNCTION orchestrator_grant(_number bigint) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '500ms' AS $$
DECLARE
    step orchestrator_step;
    ticket orchestrator_ticket;
    blockers bigint[];
BEGIN
    SELECT * INTO step FROM orchestrator_step
    WHERE id = (SELECT owner_id FROM orchestrator_ticket WHERE number = _number) FOR NO KEY UPDATE;
    IF step.ticket IS DISTINCT FROM _number THEN
        RETURN '{"verdict": "gone"}';
    END IF;

    SELECT * INTO STRICT ticket FROM orchestrator_ticket WHERE number = _number;
    IF NOT ticket.holding THEN
        blockers = orchestrator_take(_number, ticket.place);
        IF blockers IS NOT NULL THEN
            RETURN jsonb_build_object('verdict', 'refused', 'blockers', blockers);
        END IF;
        -- A holder that rests for good: no worker has it, and no sweeper needs to ask after it.
        UPDATE orchestrator_ticket SET ready_at = orchestrator_now() + interval '200 years', synced = false
        WHERE number = _number;
        UPDATE orchestrator_step SET parked = false WHERE id = step.id AND parked;
        INSERT INTO orchestrator_message (process_id, kind, step_id, name, outcome)
        VALUES (step.process_id, CASE WHEN step.state = 'open' THEN 'outcome' ELSE 'regained' END, step.id, '', 'completed');
    END IF;
    RETURN jsonb_build_object('verdict', 'granted', 'process', step.process_id);
END $$;
