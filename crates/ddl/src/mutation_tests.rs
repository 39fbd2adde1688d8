//! No text may make parsing or binding panic, overflow the stack or take more than linear time.

use std::cell::Cell;
use std::path::Path;

use freshet_bind::{AlterStep, BindContext, Command};
use freshet_catalog::source::{Encoding, Format, Offer, Upstream, Upstreams, Wanted};
use freshet_catalog::{Access, Catalog, Operation, builtin, stage};
use freshet_expr::FixedContext;
use freshet_repr::{Result, SqlState};
use freshet_syntax::parse;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::bind;

/// That of a session's thread.
const STACK_SIZE: usize = 256 << 20;

struct Database {
    catalog: Catalog,
    last_id: Cell<u64>,
}

impl Database {
    fn new() -> Database {
        let objects = builtin::initial_objects().into_iter().chain(builtin::supplied_objects());
        Database { catalog: Catalog::from_objects(objects), last_id: builtin::FIRST_USER_ID.into() }
    }

    fn bind(&self, text: &str) -> Result<Vec<Command>> {
        let context = BindContext {
            role: freshet_catalog::builtin::SUPERUSER_ID,
            session_role: freshet_catalog::builtin::SUPERUSER_ID,
            catalog: &self.catalog,
            database: builtin::DATABASE,
            search_path: &["public".to_owned()],
            cluster: builtin::DEFAULT_CLUSTER,
            upstreams: Some(&Unreachable),
            variables: None,
            cursors: None,
            context: &WithoutSettings(FixedContext::default()),
            new_id: &|| self.last_id.replace(self.last_id.get() + 1),
            contents: &(),
        };
        let statements = parse(text)?;
        statements
            .iter()
            .map(|statement| Ok(bind(statement, Some(&[]), &context)?.command))
            .collect()
    }

    /// Binds `text`, and keeps what it defines.
    fn run(&mut self, text: &str) -> Result<()> {
        for command in self.bind(text)? {
            let Command::Ddl { steps, .. } = command else { continue };
            for step in steps {
                if let AlterStep::Catalog(operations) = step {
                    operations.iter().try_for_each(|operation| self.catalog.apply(operation))?;
                } else if let AlterStep::Revise { table, .. } = step {
                    self.catalog.apply(&Operation::Replace(table))?;
                }
            }
        }
        Ok(())
    }
}

fn on_session_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(STACK_SIZE).spawn(test).unwrap().join().unwrap();
}

/// The statements of each `.slt` script under `folder`.
fn scripts(folder: &Path) -> Vec<Vec<String>> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let statement = |record: &str| {
        let is_head = |line: &&str| line.starts_with("statement") || line.starts_with("query");
        let lines = record.lines().skip_while(|line| !is_head(line)).skip(1);
        let text = lines.take_while(|line| *line != "----").collect::<Vec<_>>().join("\n");
        (!text.is_empty()).then_some(text)
    };
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let each = paths.iter().map(|path| match path.is_dir() {
        true => scripts(path),
        false => vec![read(path).split("\n\n").filter_map(statement).collect()],
    });
    each.flatten().collect()
}

/// Words and single other characters, with the spaces before them.
fn pieces(text: &str) -> Vec<&str> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.trim_start().chars().next() {
        let tail = match is_word(first) {
            true => rest.trim_start().trim_start_matches(is_word),
            false => &rest.trim_start()[first.len_utf8()..],
        };
        pieces.push(&rest[..rest.len() - tail.len()]);
        rest = tail;
    }
    pieces
}

fn mutate(text: &str, donor: &str, random: &mut StdRng) -> String {
    const ODD: &[&str] = &[
        " $1",
        " $0",
        " NULL",
        " DEFAULT",
        " *",
        ".*",
        " ()",
        "é",
        "\\",
        " 0",
        " -1",
        "::int[]",
        " 9223372036854775808",
        " ''",
        " ROW()",
        " OVER ()",
        " AS OF 1",
        " (SELECT)",
    ];
    let (mut text, donor) = (pieces(text), pieces(donor));
    for _ in 0..random.random_range(1..3) {
        let mut stretch = |length: usize| {
            let start = random.random_range(0..=length);
            start..length.min(start + [0, 1, 1, 1, 2, 5, 20].choose(random).unwrap())
        };
        let (hole, from_donor, from_itself) =
            (stretch(text.len()), stretch(donor.len()), stretch(text.len()));
        let filling = match random.random_range(0..4) {
            0 => Vec::new(),
            1 => donor[from_donor].to_vec(),
            2 => text[from_itself].to_vec(),
            _ => vec![*ODD.choose(random).unwrap()],
        };
        text.splice(hole, filling);
    }
    text.concat()
}

/// `FRESHET_MUTATIONS` sets how many mutants each statement gets.
#[test]
fn mutated_statements_fail_cleanly() {
    let count = std::env::var("FRESHET_MUTATIONS").map_or(10, |count| count.parse().unwrap());
    let scripts = scripts(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../sqllogictest"));
    let donors = scripts.concat();
    assert!(donors.len() > 100);
    on_session_stack(move || {
        let mut random = StdRng::seed_from_u64(1);
        for script in &scripts {
            let mut database = Database::new();
            for text in script {
                for _ in 0..count {
                    let mutant = mutate(text, donors.choose(&mut random).unwrap(), &mut random);
                    let bind = std::panic::AssertUnwindSafe(|| database.bind(&mutant));
                    let outcome = std::panic::catch_unwind(bind);
                    let Err(error) = outcome.unwrap_or_else(|_| panic!("{mutant}")) else {
                        continue;
                    };
                    assert_ne!(error.state, SqlState::INTERNAL_ERROR, "{mutant}: {error}");
                    assert!(!error.message.contains('\0'), "{mutant}: {error}");
                    assert!(error.position <= Some(mutant.chars().count() + 1), "{mutant}");
                }
                // Scripts hold statements that are meant to fail.
                database.run(text).ok();
            }
        }
    });
}

/// Each is a start, what repeats before the middle, the middle, and what repeats after it.
const DEEP_SHAPES: &[(&str, &str, &str, &str)] = &[
    ("SELECT ", "(", "1", ")"),
    ("SELECT ", "", "1", " + 1"),
    ("SELECT ", "- ", "a FROM t", ""),
    ("SELECT ", "NOT ", "true", ""),
    ("SELECT ", "", "1", "::int"),
    ("SELECT ", "", "true", " BETWEEN false AND true IS TRUE"),
    ("SELECT ", "abs(", "1", ")"),
    ("SELECT ", "CASE WHEN true THEN ", "1", " END"),
    ("SELECT ARRAY", "[", "1", "]"),
    ("SELECT ", "(SELECT ", "1", ")"),
    ("", "(", "SELECT 1", ")"),
    ("", "", "SELECT 1", " UNION SELECT 1"),
    ("", "SELECT * FROM (", "SELECT 1", ") AS s"),
    ("", "WITH w AS (", "SELECT 1", ") TABLE w"),
];

#[test]
fn depth_is_bounded_and_fits_the_stack() {
    on_session_stack(|| {
        let mut database = Database::new();
        database.run("CREATE TABLE t (a int)").unwrap();
        for (start, before, middle, after) in DEEP_SHAPES {
            let state = |depth| {
                let text = [*start, &before.repeat(depth), middle, &after.repeat(depth)].concat();
                database.bind(&text).err().map(|error| error.state)
            };
            assert_eq!(state(100), None, "{before}{middle}{after}");
            for depth in [240, 990, 1990] {
                assert!(state(depth).is_none_or(|state| state.code().starts_with("54")));
            }
            assert_eq!(state(20_000), Some(SqlState::STATEMENT_TOO_COMPLEX));
        }
        let doubling = " BETWEEN SYMMETRIC true AND true)".repeat(60);
        let error = database.bind(&format!("SELECT {}true{doubling}", "(".repeat(60))).unwrap_err();
        assert_eq!(error.state, SqlState::STATEMENT_TOO_COMPLEX);
    });
}

#[test]
fn long_lists_are_not_deep() {
    on_session_stack(|| {
        let mut database = Database::new();
        database.run("CREATE TABLE t (a int)").unwrap();
        let list = |count, separator| {
            (0..count).map(|n: i32| n.to_string()).collect::<Vec<_>>().join(separator)
        };
        for text in [
            format!("INSERT INTO t VALUES ({})", list(100_000, "), (")),
            format!("SELECT a FROM t WHERE a IN ({})", list(100_000, ", ")),
            format!("SELECT a FROM t WHERE a = {}", list(10_000, " OR a = ")),
            format!("CREATE TABLE wide (c{} int)", list(1600, " int, c")),
        ] {
            database.run(&text).unwrap();
        }
    });
}

struct Unreachable;

impl Upstreams for Unreachable {
    fn file_columns(
        &self,
        _: &stage::Location,
        _: &stage::FileChoice,
        _: &mut stage::FileFormat,
    ) -> Result<stage::Wanted> {
        freshet_repr::bail!(CONNECTION_FAILURE, "binding alone calls nobody")
    }

    fn check_stage(&self, _: &str) -> freshet_repr::Result<()> {
        Ok(())
    }

    fn tables(&self, _: &Upstream, _: &Access, _: Wanted<'_>) -> Result<Vec<Offer>> {
        freshet_repr::bail!(CONNECTION_FAILURE, "binding alone calls nobody")
    }

    fn latest_encoding(&self, _: &Access, _: &str, _: Format, _: bool) -> Result<Encoding> {
        freshet_repr::bail!(CONNECTION_FAILURE, "binding alone calls nobody")
    }
}

struct WithoutSettings(FixedContext);

impl freshet_expr::Context for WithoutSettings {
    fn time_zone(&self) -> &freshet_repr::TimeZone {
        &self.0.time_zone
    }

    fn setting(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn lasting_setting(&self, _: &str, values: &[String]) -> Result<String> {
        Ok(values.join(", "))
    }
}
