-- Puts a freshly drawn ticket in the line. `claims` maps each resource's key to whether it is exclusive.
CREATE OR REPLACE FUNCTION orchestrator_join(
    _number bigint, _place bigint, _owner uuid, _label text, _queue text, _priority integer, _claims jsonb,
    _limits jsonb DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO orchestrator_ticket (number, place, owner_id, label, queue, priority, limits)
    VALUES (_number, _place, _owner, _label, _queue, _priority, _limits);

    IF _claims <> '{}' THEN
        INSERT INTO orchestrator_claim (ticket_id, place, resource, exclusive)
        SELECT _number, _place, key::bigint, value::boolean FROM jsonb_each_text(_claims);
    END IF;
END $$;
