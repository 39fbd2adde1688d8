-- For the tables $2 and all beneath them, under the publication $1.
-- It reads only catalog tables, since the functions over those do not follow a transaction's snapshot.
WITH RECURSIVE publication AS (
    SELECT pubname AS name, oid::int8, xmin::text AS version, puballtables AS has_all_tables,
           pubinsert AND pubupdate AND pubdelete AND pubtruncate AS has_all_changes,
           pubviaroot AS is_via_root, to_json(p) ->> 'pubgencols' = 's' AS has_generated
    FROM pg_publication p WHERE pubname = $1
), down (root, oid) AS (
    SELECT oid, oid FROM pg_class WHERE oid = ANY ($2)
    UNION
    SELECT root, inhrelid FROM down JOIN pg_inherits ON inhparent = down.oid
    JOIN pg_class c ON c.oid = inhrelid AND relpersistence <> 't'
), up (start, oid, edge) AS (
    SELECT DISTINCT oid, oid, '' FROM down
    UNION ALL
    SELECT start, inhparent, i.xmin::text FROM up JOIN pg_class c ON c.oid = up.oid AND c.relispartition
    JOIN pg_inherits i ON inhrelid = up.oid
), lineage AS (
    SELECT start, string_agg(concat_ws(':', edge, r.oid, s.oid, (
               SELECT d.xmin FROM pg_depend d
               WHERE (classid, objid, refclassid, refobjid)
                   = ('pg_class'::regclass, up.oid, 'pg_namespace'::regclass, s.pnnspid) LIMIT 1
           )), ' ' ORDER BY up.oid) AS path,
           bool_or(r.oid IS NOT NULL OR s.oid IS NOT NULL) AS is_listed,
           bool_or(r.prqual IS NOT NULL OR r.prattrs IS NOT NULL) AS is_filtered
    FROM up JOIN pg_class c ON c.oid = up.oid CROSS JOIN publication p
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid::oid AND r.prrelid = up.oid
    LEFT JOIN pg_publication_namespace s ON s.pnpubid = p.oid::oid AND s.pnnspid = c.relnamespace
    GROUP BY start
), relation AS (
    SELECT root::int8, c.oid::int8, nspname AS schema, relname AS name, relkind AS kind,
           relispartition AS is_partition, relpersistence = 'p' AS is_logged, {is_full} AS is_full,
           relfilenode::int8 AS file, relnatts AS last_number, path, is_listed, is_filtered,
           (SELECT coalesce(json_agg(a), '[]') FROM (
                SELECT attnum AS number, attname AS name, a.xmin::text AS version, atttypid::int8 AS type_oid,
                       atttypmod AS modifier, attgenerated AS generated,
                       attnotnull AND attnum <> ALL (ARRAY(
                           SELECT conkey[1] FROM pg_constraint
                           WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)) AS is_required
                FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                ORDER BY attnum) a) AS columns,
           (SELECT coalesce(json_agg(i), '[]') FROM (
                SELECT indisprimary AS is_primary,
                       indisreplident OR (indisprimary AND relreplident = 'd') AS is_identity,
                       (indkey::int2[])[:indnkeyatts - 1] AS numbers
                FROM pg_index WHERE indrelid = c.oid AND indimmediate AND (indisprimary OR indisreplident)
                {other_keys}) i) AS keys
    FROM down JOIN pg_class c ON c.oid = down.oid JOIN pg_namespace n ON n.oid = relnamespace
    JOIN lineage ON start = c.oid
), used (whole, oid) AS (
    SELECT 0::oid, atttypid FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT oid FROM down)) AND attnum > 0
    UNION
    SELECT used.oid, unnest(ARRAY[typelem, typbasetype]
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
        || ARRAY(SELECT rngsubtype FROM pg_range WHERE used.oid IN (rngtypid, rngmultitypid)))
    FROM used JOIN pg_type USING (oid) WHERE used.oid >= 10000
), type AS (
    SELECT oid::int8, typname AS name, typtype AS kind, typbasetype::int8 AS base, typtypmod AS modifier,
           CASE typcategory WHEN 'A' THEN typelem::int8 ELSE 0 END AS element,
           ARRAY(SELECT used.oid::int8 FROM used WHERE whole = t.oid ORDER BY 1) AS parts,
           (SELECT coalesce(json_agg(e), '[]') FROM (
                SELECT oid::int8, enumlabel AS text, xmin::text AS version FROM pg_enum
                WHERE enumtypid = t.oid ORDER BY enumsortorder) e) AS labels,
           ARRAY(SELECT xmin::text FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum) AS fields
    FROM pg_type t WHERE oid = ANY (ARRAY(SELECT oid FROM used))
)
SELECT json_build_object(
    'publication', (SELECT to_json(publication) FROM publication),
    'snapshot', {snapshot},
    'relations', ARRAY(SELECT to_json(relation) FROM relation),
    'types', ARRAY(SELECT to_json(type) FROM type))
