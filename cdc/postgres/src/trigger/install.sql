-- logweir's event trigger. It acts for one role's sources, and only on tables whose owner's permissions that role has.
DROP SCHEMA IF EXISTS {name} CASCADE;
DROP PUBLICATION IF EXISTS {name};
CREATE SCHEMA {name};
COMMENT ON SCHEMA {name} IS 'The event trigger of logweir. `logweir teardown` removes it.';
-- It publishes nothing, and lists the tables that the trigger has given REPLICA IDENTITY FULL.
CREATE PUBLICATION {name} WITH (publish = '');
-- Signs the trigger's messages. Unlike a table it is in no dump and no publication.
CREATE MATERIALIZED VIEW {name}.secret AS SELECT
  gen_random_uuid()::text || gen_random_uuid()::text AS inner_key,
  gen_random_uuid()::text || gen_random_uuid()::text AS outer_key;

CREATE FUNCTION {name}.signature(message bytea) RETURNS text LANGUAGE sql AS $$
  SELECT encode(sha256(outer_key::bytea || sha256(inner_key::bytea
    || int8send(pg_current_xact_id()::text::int8 % 4294967296) || message)), 'hex') FROM {name}.secret
$$;

-- `unsent` has the kinds of generated column that make writes fail when they are in a replica identity.
CREATE FUNCTION {name}.tables(ids oid[], unsent text[] = '{}') RETURNS TABLE (
  id oid, root oid, is_full bool, is_marked bool, is_new bool, has_generated bool, may_be_full bool,
  has_primary_key bool, has_identity bool) LANGUAGE sql STABLE AS $$
  SELECT c.oid, coalesce(pg_partition_root(c.oid), c.oid), c.relreplident = 'f',
    EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
      WHERE prrelid = c.oid AND pubname = '{name}'),
    (SELECT age(xmin) <= 0 FROM pg_type WHERE oid = c.reltype), g.present, g.numbers IS NULL, k.is_primary,
    CASE c.relreplident WHEN 'f' THEN g.numbers IS NULL WHEN 'd' THEN k.is_primary WHEN 'i' THEN k.is_chosen ELSE false END
  FROM pg_class c,
    LATERAL (SELECT count(*) > 0 AS present, array_agg(attnum) FILTER (WHERE attgenerated::text = ANY (unsent)) AS numbers
      FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) g,
    LATERAL (SELECT coalesce(bool_or(indisprimary), false) AS is_primary, coalesce(bool_or(indisreplident), false) AS is_chosen
      FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND (indkey::int2[] && g.numbers) IS NOT TRUE) k
  WHERE c.oid = ANY (ids)
$$;

-- The tables and all below them. It takes no locks.
CREATE FUNCTION {name}.tree(ids oid[]) RETURNS oid[] LANGUAGE sql STABLE AS $$
  WITH RECURSIVE tree (id) AS (SELECT unnest(ids) UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id)
  SELECT ARRAY(SELECT id FROM tree JOIN pg_class ON oid = id WHERE relkind IN ('r', 'p'))
$$;

CREATE FUNCTION {name}.locked(VARIADIC modes text[]) RETURNS oid[] LANGUAGE sql AS $$
  SELECT ARRAY(SELECT relation FROM pg_locks JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND mode = ANY (modes) AND c.relkind IN ('r', 'p'))
$$;

-- A command names neither the children that it reached, nor a partition that it detached, nor a dropped index's table.
CREATE FUNCTION {name}.changed_tables(event text, tag text) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  ids oid[];
  locked oid[];
  below oid[];
BEGIN
  IF tag = 'DROP INDEX' THEN
    ids := {name}.locked('ShareUpdateExclusiveLock', 'AccessExclusiveLock');
    ids := ARRAY(SELECT id FROM {name}.tables(ids) WHERE NOT has_primary_key OR NOT has_identity);
  ELSIF event = 'sql_drop' THEN
    ids := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
      WHERE object_type = 'table column' AND tag <> 'ALTER TABLE');
  ELSE
    ids := ARRAY(SELECT coalesce(i.indrelid, r.prrelid, d.objid) FROM pg_event_trigger_ddl_commands() d
      LEFT JOIN pg_index i ON d.classid = 'pg_class'::regclass AND i.indexrelid = d.objid
      LEFT JOIN pg_publication_rel r ON d.classid = 'pg_publication_rel'::regclass AND r.oid = d.objid
      WHERE d.classid IN ('pg_class'::regclass, 'pg_publication_rel'::regclass) AND i.indisunique IS NOT FALSE);
    IF tag IN ('ALTER TABLE', 'CREATE INDEX') AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (ids) AND relhassubclass) THEN
      locked := {name}.locked('ShareLock', 'AccessExclusiveLock');
      -- Under a weaker lock it can only have attached one.
      below := {name}.tree(CASE WHEN ids && locked THEN ids ELSE ARRAY(SELECT inhrelid FROM pg_inherits
        WHERE inhparent = ANY (ids) AND inhrelid = ANY (locked) AND age(xmin) <= 0 ORDER BY cmin::text::int8 DESC LIMIT 1) END);
      ids := ids || ARRAY(SELECT unnest(below) INTERSECT SELECT unnest(locked)) || ARRAY(
        SELECT c.oid FROM pg_class c WHERE c.oid = ANY (locked) AND NOT c.relispartition AND age(c.xmin) <= 0
          AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid));
    END IF;
  END IF;
  RETURN ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (ids) AND oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't');
END $$;

CREATE FUNCTION {name}.alter_publication(publication name, verb text, id oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER PUBLICATION %I %s TABLE ONLY %s', publication, verb, id::regclass);
END $$;

-- FULL for a table without a key, until it has one. A new partition gets it from its root.
CREATE FUNCTION {name}.keep_identities(ids oid[], unsent text[], via_root bool) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t record;
  root_is_full bool := false;
  root_is_marked bool := false;
  wanted text;
BEGIN
  FOR t IN SELECT * FROM {name}.tables(ids, unsent) ORDER BY id <> root LOOP
    wanted := CASE
      WHEN t.is_full THEN CASE WHEN t.is_marked AND t.has_primary_key AND NOT root_is_full THEN 'DEFAULT' END
      WHEN root_is_full AND (root_is_marked OR t.is_new) AND NOT t.has_generated THEN 'FULL'
      WHEN t.has_identity THEN NULL
      WHEN t.has_primary_key THEN 'DEFAULT'
      WHEN t.may_be_full THEN 'FULL' END;
    IF wanted IS NOT NULL THEN
      EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', t.id::regclass, wanted);
    END IF;
    IF wanted = 'FULL' AND NOT t.is_marked THEN
      PERFORM {name}.alter_publication('{name}', 'ADD', t.id);
    ELSIF t.is_marked AND NOT coalesce(wanted = 'FULL', t.is_full) THEN
      PERFORM {name}.alter_publication('{name}', 'DROP', t.id);
    END IF;
    IF via_root AND t.id = t.root THEN
      root_is_full := coalesce(wanted = 'FULL', t.is_full);
      root_is_marked := t.is_marked OR wanted IS NOT NULL;
    END IF;
  END LOOP;
EXCEPTION WHEN OTHERS THEN
  RAISE LOG 'logweir could not set a replica identity: %', SQLERRM;
END $$;

-- Undoes FULL where no publication needs it any more.
CREATE FUNCTION {name}.restore_identities() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  id oid;
BEGIN
  FOR id IN SELECT c.oid FROM pg_class c JOIN pg_publication_rel ON prrelid = c.oid
    JOIN pg_publication marks ON marks.oid = prpubid AND marks.pubname = '{name}'
    WHERE NOT EXISTS (SELECT FROM pg_publication p WHERE (pubupdate OR pubdelete) AND (puballtables OR EXISTS (
        SELECT FROM pg_publication_rel r WHERE r.prpubid = p.oid
          AND r.prrelid = ANY (c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid)))))
      AND NOT EXISTS (SELECT FROM pg_depend JOIN pg_class a ON a.relnamespace = refobjid
        WHERE classid = to_regclass('pg_publication_namespace') AND a.oid IN (c.oid, pg_partition_root(c.oid)))
  LOOP
    BEGIN
      EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', id::regclass);
      PERFORM {name}.alter_publication('{name}', 'DROP', id);
    EXCEPTION WHEN OTHERS THEN
      RAISE LOG 'logweir could not restore a replica identity: %', SQLERRM;
    END;
  END LOOP;
END $$;

-- Each source says which tables it selects in a line of its publication's comment.
CREATE FUNCTION {name}.sources() RETURNS TABLE (
  id oid, owner oid, everything name, inserts name, all_tables bool, via_root bool, unsent text[], rules jsonb)
  LANGUAGE sql STABLE AS $$
  SELECT p.oid, p.pubowner, p.pubname, i.pubname, p.puballtables, p.pubviaroot,
    CASE to_jsonb(p) ->> 'pubgencols' WHEN 'n' THEN ARRAY['v', 's'] ELSE ARRAY['v'] END, line::jsonb
  FROM pg_publication p LEFT JOIN pg_publication i ON i.pubname = p.pubname || '_inserts' AND i.pubowner = p.pubowner,
    substring(obj_description(p.oid, 'pg_publication'), '(?n)^{selection}(.*)') line
  WHERE line IS NOT NULL AND {owners_trigger} = '{name}'
$$;

CREATE FUNCTION {name}.selects(rules jsonb, id oid) RETURNS bool LANGUAGE sql STABLE AS $$
  SELECT coalesce(bool_and(is_met), true) FROM (
    SELECT bool_or(subject ILIKE r.plain OR coalesce(subject ~* r.regex, false)) = r.include AS is_met
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
      jsonb_to_recordset(rules) r (of_schema bool, include bool, plain text, regex text),
      concat(n.nspname, CASE WHEN NOT r.of_schema THEN '.' || c.relname END) subject
    WHERE c.oid = id GROUP BY r.of_schema, r.include) lists
$$;

-- Puts each table into the publication that cannot make its writes fail.
CREATE FUNCTION {name}.keep_published(ids oid[], may_add bool) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s record;
  t record;
  parts oid[];
  held name;
  wanted name;
BEGIN
  FOR s IN SELECT * FROM {name}.sources() LOOP
    FOR t IN SELECT top.oid AS id, array_agg(c.oid) || top.oid AS parts FROM pg_class c
      JOIN pg_class top ON top.oid = CASE WHEN s.via_root AND c.relispartition THEN pg_partition_root(c.oid)::oid ELSE c.oid END
      WHERE c.oid = ANY (ids) AND (s.via_root OR c.relkind = 'r') AND top.relpersistence = 'p'
        AND pg_has_role(s.owner, top.relowner, 'USAGE') AND pg_has_role(s.owner, c.relowner, 'USAGE')
      GROUP BY top.oid
    LOOP
      held := CASE WHEN s.all_tables THEN s.everything ELSE (
        SELECT min(pubname::text) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        WHERE prrelid = t.id AND pubname IN (s.everything, s.inserts)) END;
      CONTINUE WHEN held IS DISTINCT FROM s.everything AND NOT may_add;
      CONTINUE WHEN held IS NULL AND NOT {name}.selects(s.rules, t.id);
      parts := t.parts;
      IF s.via_root AND EXISTS (SELECT FROM pg_class c, {name}.tables(ARRAY[t.id]) WHERE c.oid = t.id AND c.relkind = 'p'
        AND (held IS DISTINCT FROM s.everything OR NOT has_identity OR is_marked AND has_primary_key)) THEN
        parts := {name}.tree(ARRAY[t.id]);
      END IF;
      IF held IS NULL OR held = s.everything THEN
        PERFORM {name}.keep_identities(
          ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (parts) AND pg_has_role(s.owner, relowner, 'USAGE')), s.unsent, s.via_root);
      END IF;
      wanted := CASE WHEN (SELECT bool_and(has_identity) FROM {name}.tables(parts, s.unsent)) THEN s.everything ELSE s.inserts END;
      CONTINUE WHEN s.all_tables OR wanted IS NULL OR wanted = held;
      IF held IS NOT NULL THEN
        PERFORM {name}.alter_publication(held, 'DROP', t.id);
      END IF;
      PERFORM {name}.alter_publication(wanted, 'ADD', t.id);
    END LOOP;
  END LOOP;
EXCEPTION WHEN OTHERS THEN
  RAISE LOG 'logweir could not publish a table: %', SQLERRM;
END $$;

-- Logs definitions and ids, never statements or defaults. `born` says how a table that is still empty is published.
CREATE FUNCTION {name}.describe(ids oid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_logical_emit_message(true, '{name}', {name}.signature(message)::bytea || message)
  FROM {name}.tables(ids) facts JOIN pg_class c ON c.oid = facts.id JOIN pg_namespace n ON n.oid = c.relnamespace,
  convert_to(json_build_object('oid', c.oid::int8, 'name', json_build_object('namespace', n.nspname, 'table', c.relname),
    'is_logged', c.relpersistence = 'p',
    'trigger', {stamp},
    'born', ARRAY(SELECT {entry} FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
      WHERE r.prrelid = c.oid AND CASE WHEN facts.is_new THEN NOT EXISTS (
        SELECT FROM unnest({name}.tree(ARRAY[c.oid])) part WHERE pg_relation_size(part) > 0) END),
    'structure', {structure})::text, 'UTF8') message
  WHERE (c.relpersistence = 'p' OR NOT facts.is_new)
    AND (NOT c.relispartition OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid)
      OR EXISTS (SELECT FROM pg_publication WHERE NOT pubviaroot AND pubinsert));
  -- A message has the LSN of the record after it, and the server may send that record first if it is a row.
  IF FOUND THEN
    PERFORM pg_logical_emit_message(true, '{name}', ''::bytea);
  END IF;
END $$;

-- Whatever goes wrong here, the statement goes on, and logweir's next look at the catalog makes up for it.
CREATE FUNCTION {name}.on_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
  SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  ids oid[];
  busy text;
  callers text;
BEGIN
  ids := {name}.changed_tables(tg_event, tg_tag);
  IF cardinality(ids) = 0 AND tg_tag NOT LIKE '% PUBLICATION' THEN
    RETURN;
  END IF;
  -- Its own DDL fires it too. The sign of that is one which no session can set.
  busy := {name}.signature('busy');
  IF current_setting('{name}.busy', true) = busy THEN
    RETURN;
  END IF;
  PERFORM set_config('{name}.busy', busy, true);
  GET DIAGNOSTICS callers = PG_CONTEXT;
  IF tg_tag LIKE '% PUBLICATION' THEN
    PERFORM {name}.restore_identities();
  ELSIF tg_tag = 'ALTER TABLE' AND EXISTS (SELECT FROM {name}.tables(ids) WHERE is_marked) THEN
    -- FULL that the application asks for is its own, and stays. Only the statement's text shows that.
    PERFORM {name}.alter_publication('{name}', 'DROP', id) FROM {name}.tables(ids)
    WHERE is_marked AND concat(current_query(), callers) ~* 'identity[[:space:]]+full';
  END IF;
  PERFORM {name}.keep_published(ids, tg_tag NOT LIKE '% PUBLICATION');
  PERFORM {name}.describe(ids);
  PERFORM set_config('{name}.busy', '', true);
EXCEPTION WHEN OTHERS THEN
  RAISE LOG 'the event trigger of logweir failed: %', SQLERRM;
END $$;

CREATE FUNCTION {name}.remove() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  DROP EVENT TRIGGER IF EXISTS {name}, {name}_drop;
  PERFORM {name}.restore_identities();
  DROP PUBLICATION IF EXISTS {name};
  DROP SCHEMA {name} CASCADE;
END $$;

-- The admin's default privileges must give nobody the secret or a function.
DO $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN SELECT 'PUBLIC' UNION SELECT a.grantee::regrole::text FROM pg_default_acl, aclexplode(defaclacl) a
    WHERE a.grantee NOT IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user))
  LOOP
    EXECUTE format('REVOKE ALL ON SCHEMA {name} FROM %1$s; REVOKE ALL ON {name}.secret FROM %1$s; '
      'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {name} FROM %1$s', grantee);
  END LOOP;
END $$;
GRANT USAGE ON SCHEMA {name} TO {role};
GRANT SELECT ON {name}.secret TO {role};
GRANT EXECUTE ON FUNCTION {name}.remove TO {role};

CREATE EVENT TRIGGER {name} ON ddl_command_end WHEN tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
  'CREATE SCHEMA', 'ALTER TABLE', 'CREATE INDEX', 'ALTER INDEX', 'ALTER PUBLICATION', 'DROP PUBLICATION')
  EXECUTE FUNCTION {name}.on_ddl();
CREATE EVENT TRIGGER {name}_drop ON sql_drop EXECUTE FUNCTION {name}.on_ddl();
ALTER EVENT TRIGGER {name} ENABLE ALWAYS;
ALTER EVENT TRIGGER {name}_drop ENABLE ALWAYS;
