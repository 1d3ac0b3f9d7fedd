-- A stored message says what triggered it, so that no reader takes the gateway's text for a person's.
UPDATE entries
SET body = '{"trigger":"' || (SELECT r.trigger FROM runs r WHERE r.id = entries.run_id) || '",' || SUBSTR(body, 2)
WHERE body LIKE '%,"type":"user"}' AND body NOT LIKE '%"trigger":"%'
    AND run_id IN (SELECT r.id FROM runs r WHERE r.trigger NOT IN ('chat', 'command'));
