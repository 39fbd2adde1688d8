//! Upstream's tables at one moment: what they offer, and whether they can be followed.

use std::collections::BTreeMap;

use freshet_catalog::Access;
use freshet_catalog::source::{Arrival, Export, Offer, Replica, UpstreamColumn, Wanted};
use freshet_repr::quote::quote_string;
use freshet_repr::{Column, Error, Interrupt, Result, bail, error};

use super::catalog::{Attribute, Publication, Relation, Rows, Types, Visibility};
use super::client::Client;
use super::leaf::{Leaf, LeafColumn};
use super::login::{Purpose, connect};
use crate::SourceTable;

pub struct Survey {
    publication: Publication,
    pub visibility: Visibility,
    pub types: Types,
    /// By root, and then by their own OIDs.
    relations: BTreeMap<(u32, u32), Relation>,
}

fn unfit(message: String, hint: &str) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{message}").with_hint(hint)
}

pub fn no_publication(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist upstream")
}

impl Survey {
    pub fn take(client: &mut Client, publication: &str, roots: &[u32]) -> Result<Survey> {
        let rows = Rows::read(client, publication, roots)?;
        Ok(Survey {
            publication: rows.publication.ok_or_else(|| no_publication(publication))?,
            visibility: Visibility::parse(&rows.snapshot)?,
            types: Types::new(rows.types),
            relations: rows.relations.into_iter().map(|it| ((it.root, it.oid), it)).collect(),
        })
    }

    fn tree(&self, root: u32) -> impl Iterator<Item = &Relation> {
        self.relations.range((root, 0)..=(root, u32::MAX)).map(|(_, relation)| relation)
    }

    fn root(&self, replica: &Replica) -> Result<&Relation> {
        let Replica { oid, schema, name, .. } = replica;
        self.relations.get(&(*oid, *oid)).ok_or_else(|| {
            error!(UNDEFINED_TABLE, "upstream table \"{schema}.{name}\" has been dropped")
                .with_hint("Create it again upstream.")
        })
    }

    /// What the table would be, if it were made now. It may be impossible to follow.
    pub fn offer_for(&self, replica: &Replica) -> Result<Offer> {
        self.root(replica).map(|root| self.offer(root))
    }

    fn offer(&self, root: &Relation) -> Offer {
        let attributes = Vec::from_iter(root.columns.iter().filter(|it| it.generated.is_empty()));
        let place = |part: &Attribute| attributes.iter().position(|it| it.name == part.name);
        let (mut columns, arrivals): (Vec<_>, _) =
            attributes.iter().map(|it| self.types.arrival(it.type_oid, it.modifier)).unzip();
        for (column, attribute) in columns.iter_mut().zip(&attributes) {
            (column.name, column.nullable) = (attribute.name.clone(), !attribute.is_required);
        }
        // A child need not keep the constraints of its parent, and no key holds over both.
        let has_children = root.kind != 'p' && self.tree(root.oid).nth(1).is_some();
        for attribute in self.tree(root.oid).filter(|_| has_children).flat_map(|it| &it.columns) {
            place(attribute)
                .into_iter()
                .for_each(|at| columns[at].nullable |= !attribute.is_required);
        }
        let key = root.key(|key| key.is_primary).filter(|_| !has_children);
        let key: Vec<_> =
            key.and_then(|key| key.into_iter().map(place).collect()).unwrap_or_default();
        let named = self.tree(root.oid).filter(|it| key.is_empty() && !it.is_full);
        let named =
            named.filter_map(|it| it.key(|key| key.is_identity)).flatten().filter_map(place);
        let upstream_column = |it: &&Attribute| {
            let Attribute { number, type_oid, modifier, .. } = **it;
            UpstreamColumn { name: it.name.clone(), number, type_oid, modifier }
        };
        let replica = Replica {
            oid: root.oid,
            schema: root.schema.clone(),
            name: root.name.clone(),
            is_partitioned: root.kind == 'p' || has_children,
            columns: attributes.iter().map(upstream_column).collect(),
            last_number: root.last_number,
        };
        let (name, needed) = (root.name.clone(), named.chain(key.clone()).collect());
        Offer { name, columns, arrivals, key, needed, export: Export::Replica(replica) }
    }

    /// Those that hold the table's rows. Fails if they cannot be followed.
    pub fn leaves(&self, replica: &Replica, key: &[usize]) -> Result<Vec<Leaf>> {
        let (root, Publication { name, has_all_changes, is_via_root, .. }) =
            (self.root(replica)?, &self.publication);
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
        let leaves = self.tree(root.oid).filter(|relation| relation.kind != 'p');
        leaves.map(|leaf| self.describe(root, leaf, replica, key)).collect()
    }

    /// One of [`Survey::leaves`].
    pub fn leaf(&self, table: &SourceTable, oid: u32) -> Option<Leaf> {
        let replica = table.export.replica()?;
        let leaf = self.relations.get(&(replica.oid, oid))?;
        self.describe(self.root(replica).ok()?, leaf, replica, &table.key).ok()
    }

    fn describe(
        &self,
        root: &Relation,
        leaf: &Relation,
        replica: &Replica,
        key: &[usize],
    ) -> Result<Leaf> {
        let (Publication { name, oid, version, has_all_tables, has_generated, .. }, title) =
            (&self.publication, leaf.title());
        if !matches!(leaf.kind, 'r' | 'm')
            || !leaf.is_logged
            || !(leaf.is_listed || *has_all_tables)
        {
            let hint = "Add it to the publication, which takes only logged tables.";
            return Err(unfit(format!("{title} is not in publication \"{name}\""), hint));
        }
        if leaf.is_filtered {
            return Err(Error::unsupported(format_args!(
                "publishing some rows or columns of {title}"
            )));
        }
        let followed = replica.columns.iter().filter_map(|it| root.column(it.number));
        let followed = BTreeMap::from_iter(followed.map(|it| (&it.name, it.number)));
        let number = |it: &Attribute| followed.get(&it.name).copied();
        let named = leaf.key(|key| key.is_identity);
        let named =
            named.and_then(|parts| parts.into_iter().map(number).collect::<Option<Vec<_>>>());
        let numbers = replica.columns.iter().map(|it| it.number);
        let identity = match Vec::from_iter(key.iter().map(|part| replica.columns[*part].number)) {
            key if key.is_empty() && leaf.is_full => Some(numbers.collect()),
            key if key.is_empty() => {
                named.map(|named| numbers.filter(|it| named.contains(it)).collect())
            }
            key => (leaf.is_full
                || named.is_some_and(|it| key.iter().all(|part| it.contains(part))))
            .then_some(key),
        };
        let Some(identity) = identity else {
            return Err(unfit(
                format!("{title} does not tell which row a change is about"),
                self.advice(leaf),
            ));
        };
        let column = |it: &Attribute| LeafColumn {
            number: it.number,
            followed: number(it),
            name: it.name.clone(),
            version: it.version.clone(),
            type_oid: it.type_oid,
            modifier: it.modifier,
            type_version: number(it).map(|_| self.types.version(it.type_oid)).unwrap_or_default(),
            is_streamed: it.generated.is_empty()
                || (it.generated == "s" && *has_generated == Some(true)),
        };
        let labels = leaf.columns.iter().filter(|it| number(it).is_some());
        let labels = labels.flat_map(|it| self.types.labels(it.type_oid));
        Ok(Leaf {
            oid: leaf.oid,
            file: leaf.file,
            signature: format!("{oid} {version} {}", leaf.path),
            identity,
            columns: leaf.columns.iter().map(column).collect(),
            labels: labels.map(|it| (it.oid, (it.text.clone(), it.version.clone()))).collect(),
        })
    }

    /// From PostgreSQL 18 on, updates fail if a column of the replica identity is not published.
    fn advice(&self, leaf: &Relation) -> &'static str {
        let has = |kind: &str| leaf.columns.iter().any(|it| it.generated == kind);
        match self.publication.has_generated {
            Some(_) if has("v") => "Give it a primary key.",
            Some(false) if has("s") => {
                "Give it a primary key. Or set publish_generated_columns = stored on the publication, \
                 and then REPLICA IDENTITY FULL on the table."
            }
            _ => "Give it a primary key, or set REPLICA IDENTITY FULL on it.",
        }
    }
}

/// Whether the table has to be revised, or given up, before it can take what upstream has now.
pub fn is_outdated(table: &SourceTable, offer: &Offer) -> bool {
    let Some((ours, theirs)) = table.export.replica().zip(offer.replica()) else { return false };
    let is_current = |(column, upstream): (&Column, &UpstreamColumn)| {
        let Some(place) = theirs.place_of(upstream) else { return false };
        let labels = column.ty.element().unwrap_or(&column.ty).as_enum().map(|it| &it.labels);
        let has_labels = match (labels, &offer.arrivals[place]) {
            (Some(ours), Arrival::Enum { definition, .. }) => {
                ours.iter().map(|it| &it.text).eq(definition.labels.iter().map(|it| &it.1))
            }
            _ => true,
        };
        theirs.columns[place] == *upstream
            && has_labels
            && (column.nullable || !offer.columns[place].nullable)
    };
    let numbers = |replica: &Replica, key: &[usize]| {
        Vec::from_iter(key.iter().map(|at| replica.columns[*at].number))
    };
    (&ours.schema, &ours.name) != (&theirs.schema, &theirs.name)
        || (theirs.is_partitioned && !ours.is_partitioned)
        || !table.columns.iter().zip(&ours.columns).all(is_current)
        || (!table.key.is_empty() && numbers(ours, &table.key) != numbers(theirs, &offer.key))
}

/// Of all, or of some schemas, it finds what the publication has, with a partitioned table in place of
/// its partitions.
pub fn find_tables(client: &mut Client, publication: &str, wanted: Wanted<'_>) -> Result<Vec<u32>> {
    let published =
        format!("SELECT relid FROM pg_get_publication_tables({})", quote_string(publication));
    let is_published = format!(
        "c.oid IN (SELECT coalesce((
             SELECT above FROM pg_partition_ancestors(p.relid) WITH ORDINALITY AS a (above, height)
             WHERE NOT EXISTS (SELECT FROM pg_partition_tree(above) t WHERE isleaf AND t.relid NOT IN ({published}))
             ORDER BY height DESC LIMIT 1), p.relid) FROM ({published}) p)"
    );
    let is_candidate = match wanted {
        Wanted::All => is_published,
        Wanted::Schemas(names) => {
            let names = Vec::from_iter(names.iter().map(|it| quote_string(it))).join(", ");
            format!("{is_published} AND nspname IN ({names})")
        }
        Wanted::Table([name]) => format!("relname = {}", quote_string(name)),
        Wanted::Table([.., schema, name]) => {
            format!("relname = {} AND nspname = {}", quote_string(name), quote_string(schema))
        }
        Wanted::Table([]) => "false".to_owned(),
    };
    let kinds = if client.is_freshet { "'r', 'p', 'm'" } else { "'r', 'p'" };
    let rows = client.query(&format!(
        "SELECT c.oid, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ({kinds}) AND relpersistence <> 't' AND {is_candidate} ORDER BY 1"
    ))?;
    match (wanted, rows.len()) {
        (Wanted::Table(name), 0) => {
            bail!(UNDEFINED_TABLE, "upstream table \"{}\" does not exist", name.join("."))
        }
        (Wanted::Table(name), 2..) => {
            return Err(error!(
                AMBIGUOUS_ALIAS,
                "several upstream tables are called \"{}\"",
                name.join(".")
            )
            .with_hint("Name its schema too."));
        }
        (Wanted::Schemas(names), _)
            if let Some(name) =
                names.iter().find(|name| rows.iter().all(|row| row[1].as_ref() != Some(name))) =>
        {
            bail!(
                INVALID_SCHEMA_NAME,
                "publication \"{publication}\" has no table of schema \"{name}\""
            )
        }
        _ => {}
    }
    Ok(rows.iter().filter_map(|row| row.first()?.as_ref()?.parse().ok()).collect())
}

pub fn offers(
    access: &Access,
    publication: &str,
    wanted: Wanted<'_>,
    interrupt: &Interrupt,
) -> Result<Vec<Offer>> {
    let client = &mut connect(access, Purpose::Queries, interrupt)?;
    let fitness = "SELECT current_setting('server_version_num')::int >= 150000 AND current_setting('wal_level') = 'logical'";
    if client.value(fitness, 0)?.as_deref() != Some("t") {
        let hint = "It must be version 15 or later, and run with wal_level = logical.";
        return Err(unfit("the upstream server cannot be a source".to_owned(), hint));
    }
    Survey::take(client, publication, &[])?;
    let oids = find_tables(client, publication, wanted)?;
    let survey = Survey::take(client, publication, &oids)?;
    let offer = |oid: u32| {
        let root = survey.relations.get(&(oid, oid));
        let offer =
            survey.offer(root.ok_or_else(|| {
                error!(UNDEFINED_TABLE, "an upstream table has just been dropped")
            })?);
        offer.replica().map(|it| survey.leaves(it, &offer.key)).transpose()?;
        Ok(offer)
    };
    oids.into_iter().map(offer).collect()
}
