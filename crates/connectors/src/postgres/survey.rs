//! What PostgreSQL's catalog says of tables and their publication, and whether they can be followed.

use std::collections::BTreeMap;

use freshet_catalog::Access;
use freshet_catalog::source::{Export, Offer, Replica};
use freshet_repr::quote::quote_string;
use freshet_repr::{Column, Error, Interrupt, Result, Type, bail, error};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::client::Client;
use super::login::{Purpose, connect};
use super::message::garbled;

/// For the tables `:roots` and all their partitions. It reads only catalog tables, since the
/// functions over those do not follow a transaction's snapshot.
const RELATIONS: &str = "
    WITH RECURSIVE down (root, oid) AS (
        SELECT oid, oid FROM pg_class WHERE oid = ANY (:roots)
        UNION ALL
        SELECT root, inhrelid FROM down JOIN pg_class c ON c.oid = down.oid AND c.relkind = 'p'
        JOIN pg_inherits ON inhparent = down.oid
    ), up (start, oid, edge) AS (
        SELECT DISTINCT oid, oid, '' FROM down
        UNION ALL
        SELECT start, inhparent, i.xmin::text FROM up JOIN pg_class c ON c.oid = up.oid AND c.relispartition
        JOIN pg_inherits i ON inhrelid = up.oid
    ), lineage AS (
        SELECT start, string_agg(concat_ws(':', edge, r.oid, s.oid), ' ' ORDER BY up.oid) AS path,
               bool_or(r.oid IS NOT NULL OR s.oid IS NOT NULL) AS is_listed,
               bool_or(r.prqual IS NOT NULL OR r.prattrs IS NOT NULL) AS is_filtered
        FROM up JOIN pg_class c ON c.oid = up.oid
        LEFT JOIN pg_publication_rel r ON r.prpubid = :publication AND r.prrelid = up.oid
        LEFT JOIN pg_publication_namespace s ON s.pnpubid = :publication AND s.pnnspid = c.relnamespace
        GROUP BY start
    )
    SELECT to_json(relation) FROM (
        SELECT root::int8, c.oid::int8, nspname AS schema, relname AS name, relkind AS kind,
               relispartition AS is_partition, relpersistence = 'p' AS is_logged,
               relreplident = 'f' AS is_full, relfilenode::int8 AS file, path, is_listed, is_filtered,
               (SELECT coalesce(json_agg(a), '[]') FROM (
                    SELECT attname AS name, atttypid::int8 AS type, atttypmod AS modifier,
                           coalesce(nullif(typbasetype, 0), atttypid)::int8 AS base_type,
                           greatest(typtypmod, atttypmod) AS base_modifier,
                           concat(a.xmin, (
                               WITH RECURSIVE parts (oid) AS (
                                   SELECT atttypid WHERE atttypid >= 16384
                                   UNION
                                   SELECT unnest(ARRAY[p.typelem, p.typbasetype]
                                       || ARRAY(SELECT f.atttypid FROM pg_attribute f WHERE f.attrelid = p.typrelid))
                                   FROM parts JOIN pg_type p USING (oid)
                               )
                               SELECT string_agg(':' || e.xmin::text, '' ORDER BY e.oid)
                               FROM parts JOIN pg_enum e ON enumtypid = parts.oid)) AS version
                    FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                    ORDER BY attnum) a) AS columns,
               (SELECT coalesce(json_agg(i), '[]') FROM (
                    SELECT indisprimary AS is_primary,
                           indisreplident OR (indisprimary AND relreplident = 'd') AS is_identity,
                           (SELECT json_agg(attname ORDER BY place)
                            FROM unnest(indkey) WITH ORDINALITY AS k (number, place)
                            JOIN pg_attribute ON attrelid = c.oid AND attnum = number
                            WHERE place <= indnkeyatts) AS columns
                    FROM pg_index
                    WHERE indrelid = c.oid AND indimmediate AND (indisprimary OR indisreplident)) i) AS keys
        FROM down JOIN pg_class c ON c.oid = down.oid JOIN pg_namespace n ON n.oid = relnamespace
        JOIN lineage ON start = c.oid
    ) relation";

#[derive(Deserialize)]
pub struct Publication {
    name: String,
    oid: u32,
    version: String,
    has_all_tables: bool,
    has_all_changes: bool,
    is_via_root: bool,
}

#[derive(Deserialize)]
struct Relation {
    root: u32,
    oid: u32,
    schema: String,
    name: String,
    kind: char,
    is_partition: bool,
    is_logged: bool,
    is_full: bool,
    file: u32,
    /// Changes whenever it, or a table above it, is attached or published anew.
    path: String,
    is_listed: bool,
    is_filtered: bool,
    columns: Vec<Attribute>,
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    #[serde(rename = "type")]
    ty: u32,
    modifier: i32,
    base_type: u32,
    base_modifier: i32,
    /// Changes with the column, and with the labels of any enum in it: renaming one streams nothing.
    version: String,
}

#[derive(Deserialize)]
struct Key {
    is_primary: bool,
    is_identity: bool,
    columns: Vec<String>,
}

/// A table that holds rows: the one that is followed, or a partition at any depth below it.
#[derive(Clone)]
pub struct Leaf {
    pub oid: u32,
    pub file: u32,
    /// While it stays the same, the stream has all changes of the leaf's rows.
    pub signature: String,
    /// The columns by which the stream names a row.
    pub identity: Vec<usize>,
}

pub struct Survey {
    publication: Publication,
    /// By root.
    relations: BTreeMap<u32, Vec<Relation>>,
}

fn json<T: serde::de::DeserializeOwned>(text: Option<&str>) -> Result<T> {
    serde_json::from_str(text.unwrap_or_default()).map_err(|_| garbled("a row of its catalog"))
}

fn unfit(message: String, hint: &str) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{message}").with_hint(hint)
}

pub fn no_publication(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist upstream")
}

impl Publication {
    pub fn find(client: &mut Client, name: &str) -> Result<Option<Publication>> {
        let sql = format!(
            "SELECT to_json(p) FROM (
                 SELECT pubname AS name, oid::int8, xmin::text AS version, puballtables AS has_all_tables,
                        pubinsert AND pubupdate AND pubdelete AND pubtruncate AS has_all_changes,
                        pubviaroot AS is_via_root
                 FROM pg_publication WHERE pubname = {}) p",
            quote_string(name)
        );
        client.value(&sql, 0)?.map(|row| json(Some(&row))).transpose()
    }

    pub fn survey(
        self,
        client: &mut Client,
        roots: impl IntoIterator<Item = u32>,
    ) -> Result<Survey> {
        let roots = Vec::from_iter(roots.into_iter().map(|oid| oid.to_string())).join(",");
        let sql = RELATIONS.replace(":roots", &format!("'{{{roots}}}'::oid[]"));
        let mut relations = BTreeMap::<_, Vec<_>>::new();
        for row in client.query(&sql.replace(":publication", &format!("'{}'::oid", self.oid)))? {
            let relation: Relation = json(row.first().and_then(Option::as_deref))?;
            relations.entry(relation.root).or_default().push(relation);
        }
        Ok(Survey { publication: self, relations })
    }
}

impl Relation {
    fn title(&self) -> String {
        format!("upstream table \"{}.{}\"", self.schema, self.name)
    }

    fn key(&self, is_wanted: impl Fn(&Key) -> bool) -> Option<&[String]> {
        self.keys.iter().find(|key| is_wanted(key)).map(|key| &key.columns[..])
    }
}

impl Survey {
    fn root(&self, oid: u32) -> Option<&Relation> {
        self.relations.get(&oid)?.iter().find(|relation| relation.oid == oid)
    }

    /// Fails if a table with this `key` can no longer follow `replica`.
    pub fn leaves(&self, replica: &Replica, key: &[usize]) -> Result<Vec<Leaf>> {
        const ANEW: &str = "Create another table from the source, and drop this one.";
        let Some(root) = self.root(replica.oid) else {
            bail!(
                UNDEFINED_TABLE,
                "upstream table \"{}.{}\" has been dropped",
                replica.schema,
                replica.name
            );
        };
        for (name, ty, modifier) in &replica.columns {
            if !root
                .columns
                .iter()
                .any(|it| (&it.name, it.ty, it.modifier) == (name, *ty, *modifier))
            {
                let message = format!(
                    "column \"{name}\" of {} has been dropped, renamed or given another type",
                    root.title()
                );
                return Err(unfit(message, ANEW));
            }
        }
        let key_names = Vec::from_iter(key.iter().map(|column| replica.columns[*column].0.clone()));
        if !key.is_empty() && root.key(|key| key.is_primary) != Some(&key_names) {
            return Err(unfit(format!("the primary key of {} has changed", root.title()), ANEW));
        }
        let Publication { name, has_all_changes, is_via_root, .. } = &self.publication;
        if !has_all_changes {
            let hint = "It must publish insert, update, delete and truncate.";
            return Err(unfit(
                format!("publication \"{name}\" leaves out some kinds of change"),
                hint,
            ));
        }
        if *is_via_root && (root.kind == 'p' || root.is_partition) {
            return Err(Error::unsupported("a publication with publish_via_partition_root")
                .with_hint("Turn it off. REFERENCE can name the root all the same."));
        }
        let leaves = self.relations[&replica.oid].iter().filter(|relation| relation.kind != 'p');
        leaves.map(|leaf| self.leaf(leaf, replica, key)).collect()
    }

    fn leaf(&self, leaf: &Relation, replica: &Replica, key: &[usize]) -> Result<Leaf> {
        let (Publication { name, oid, version, has_all_tables, .. }, title) =
            (&self.publication, leaf.title());
        if leaf.kind != 'r' || !leaf.is_logged || !(leaf.is_listed || *has_all_tables) {
            return Err(unfit(
                format!("{title} is not in publication \"{name}\""),
                "Only logged tables can be added to it.",
            ));
        }
        if leaf.is_filtered {
            return Err(Error::unsupported(format_args!(
                "publishing some rows or columns of {title}"
            )));
        }
        let place = |name: &String| replica.columns.iter().position(|column| column.0 == *name);
        let named = leaf
            .key(|key| key.is_identity)
            .and_then(|names| names.iter().map(place).collect::<Option<Vec<_>>>());
        let identity = match (named, key) {
            (_, []) if leaf.is_full => Some((0..replica.columns.len()).collect()),
            (named, []) => named.map(|mut named| {
                named.sort_unstable();
                named
            }),
            (named, _) => (leaf.is_full
                || named.is_some_and(|it| key.iter().all(|part| it.contains(part))))
            .then(|| key.to_vec()),
        };
        let Some(identity) = identity else {
            let hint = "Give it a primary key, or set REPLICA IDENTITY FULL on it.";
            return Err(unfit(format!("{title} does not tell which row a change is about"), hint));
        };
        let versions =
            leaf.columns.iter().filter(|it| place(&it.name).is_some()).map(|it| &*it.version);
        let facts = format!(
            "{oid} {version} {} {identity:?} {}",
            leaf.path,
            Vec::from_iter(versions).join(" ")
        );
        Ok(Leaf {
            oid: leaf.oid,
            file: leaf.file,
            signature: hex::encode(&Sha256::digest(facts)[..12]),
            identity,
        })
    }

    fn offer(&self, oid: u32) -> Result<Offer> {
        let root = self
            .root(oid)
            .ok_or_else(|| error!(UNDEFINED_TABLE, "an upstream table has just been dropped"))?;
        let place = |name: &String| root.columns.iter().position(|column| column.name == *name);
        let key =
            root.key(|key| key.is_primary).and_then(|names| names.iter().map(place).collect());
        let key: Vec<_> = key.unwrap_or_default();
        let replica = Replica {
            oid,
            schema: root.schema.clone(),
            name: root.name.clone(),
            is_partitioned: root.kind == 'p',
            columns: root.columns.iter().map(|it| (it.name.clone(), it.ty, it.modifier)).collect(),
        };
        self.leaves(&replica, &key)?;
        let named = self.relations[&oid].iter().filter(|it| key.is_empty() && !it.is_full);
        let named = named
            .filter_map(|relation| relation.key(|key| key.is_identity))
            .flatten()
            .filter_map(place);
        let (needed, columns) =
            (named.chain(key.clone()).collect(), root.columns.iter().map(column).collect());
        Ok(Offer {
            name: root.name.clone(),
            columns,
            key,
            needed,
            export: Export::Replica(replica),
        })
    }
}

/// Types that Freshet lacks, and those that name upstream objects, arrive as text.
fn column(attribute: &Attribute) -> Column {
    let is_kept = |ty: &Type| {
        let element = ty.element().unwrap_or(ty);
        !ty.names_objects()
            && !matches!(
                element,
                Type::AclItem | Type::NodeTree | Type::Record(_) | Type::Unknown | Type::Void
            )
    };
    match Type::from_oid(attribute.base_type).filter(is_kept) {
        Some(ty) => Column { typmod: attribute.base_modifier, ..Column::new(&attribute.name, ty) },
        None => Column::new(&attribute.name, Type::Text),
    }
}

/// Without a name, all that the publication has, with a partitioned table in place of its partitions.
pub fn offers(
    access: &Access,
    publication: &str,
    name: Option<&[String]>,
    interrupt: &Interrupt,
) -> Result<Vec<Offer>> {
    let client = &mut connect(access, Purpose::Queries, interrupt)?;
    let fitness = "SELECT current_setting('server_version_num')::int >= 150000 AND current_setting('wal_level') = 'logical'";
    if client.value(fitness, 0)?.as_deref() != Some("t") {
        let hint = "It must be version 15 or later, and run with wal_level = logical.";
        return Err(unfit("the upstream server cannot be a source".to_owned(), hint));
    }
    let found =
        Publication::find(client, publication)?.ok_or_else(|| no_publication(publication))?;
    let published =
        format!("SELECT relid FROM pg_get_publication_tables({})", quote_string(publication));
    let is_candidate = match name {
        None => format!(
            "c.oid IN (SELECT coalesce((
                 SELECT above FROM pg_partition_ancestors(p.relid) WITH ORDINALITY AS a (above, height)
                 WHERE NOT EXISTS (SELECT FROM pg_partition_tree(above) t WHERE isleaf AND t.relid NOT IN ({published}))
                 ORDER BY height DESC LIMIT 1), p.relid) FROM ({published}) p)"
        ),
        Some([name]) => format!("relname = {}", quote_string(name)),
        Some([.., schema, name]) => format!("relname = {} AND nspname = {}", quote_string(name), quote_string(schema)),
        Some([]) => "false".to_owned(),
    };
    let rows = client.query(&format!(
        "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND {is_candidate} ORDER BY 1"
    ))?;
    let oids: Vec<u32> =
        rows.iter().filter_map(|row| row.first()?.as_ref()?.parse().ok()).collect();
    match (name.map(|name| name.join(".")), oids.len()) {
        (Some(name), 0) => bail!(UNDEFINED_TABLE, "upstream table \"{name}\" does not exist"),
        (Some(name), 2..) => {
            return Err(error!(AMBIGUOUS_ALIAS, "several upstream tables are called \"{name}\"")
                .with_hint("Name its schema too."));
        }
        _ => {}
    }
    let survey = found.survey(client, oids.iter().copied())?;
    oids.into_iter().map(|oid| survey.offer(oid)).collect()
}
