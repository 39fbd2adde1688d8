use freshet_expr::FixedContext;
use freshet_repr::{Arena, Datum, SqlState, Type};

use super::*;

/// Entries of each kind, as the release of each version wrote them. These files never change.
const RELEASED: [(u8, &str); 1] = [(1, include_str!("golden/1.jsonl"))];

fn key() -> SealingKey {
    SealingKey::derive(b"key").unwrap()
}

fn entries((version, lines): (u8, &str)) -> Vec<Vec<u8>> {
    lines.lines().map(|line| [&[version], line.as_bytes()].concat()).collect()
}

#[test]
fn an_upgrade_gives_just_what_this_version_writes() {
    let json = |entry: &[u8]| (entry[0], parse::<Value>(entry).unwrap().to_string());
    for released in RELEASED.into_iter().filter(|(version, _)| *version < VERSION) {
        let Opened { objects, upgraded, unplanned, .. } = open(&entries(released), &key()).unwrap();
        assert_eq!(unplanned, []);
        let mut upgraded = Vec::from_iter(upgraded.iter().map(|(_, entry)| json(entry)));
        let mut written = Vec::from_iter(objects.iter().map(|it| json(&encode(it).unwrap())));
        upgraded.sort();
        written.sort();
        assert_eq!(upgraded, written);
    }
}

/// A difference here needs a step of the upgrade, unless it only adds a variant.
#[test]
fn the_stored_form_is_unchanged() {
    let opened = RELEASED.map(|released| open(&entries(released), &key()).unwrap().objects);
    // Each sealing gives other bytes, and `secret.rs` pins their form.
    let objects = opened.iter().flatten().filter(|it| !matches!(it.item, Item::Secret(_)));
    let entries = Vec::from_iter(objects.map(|object| encode(object).unwrap()));
    assert_eq!(open(&entries, &key()).unwrap().upgraded, []);
    let mut lines = Vec::from_iter(entries.iter().map(|entry| parse::<Value>(entry).unwrap()));
    // What all objects have is shown for the first few only.
    lines.iter_mut().skip(3).for_each(|entry| *entry = entry["item"].take());
    let builtins = Type::builtins().filter(|ty| !matches!(ty, Type::Array(_)));
    lines.push(builtins.map(|ty| serde_json::json!(types::Type::of(&ty))).collect());
    let lines = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    insta::assert_snapshot!("entries", lines);
}

/// With the types of polymorphic arguments, named arguments, and expressions as arguments.
#[test]
fn each_form_of_call_is_stored_as_it_was_released() {
    let calls = Vec::from_iter(include_str!("golden/calls.jsonl").lines().map(|line| {
        let stored: plan::Scalar = serde_json::from_str(line).unwrap();
        let call = stored.load(&mut UserTypes::default()).unwrap();
        assert_eq!(serde_json::to_string(&plan::Scalar::of(&call)).unwrap(), line);
        call
    }));
    // `regexp_count(pattern => 'a', text => 'banana')`
    let (arena, row) = (Arena::new(), [Datum::Text("a"), Datum::Text("banana")]);
    assert_eq!(calls[2].eval(&row, &arena, &FixedContext::default()), Ok(Datum::Int(3)));
}

#[test]
fn a_use_of_a_type_gets_the_definition_from_its_entry() {
    let lines = RELEASED[0].1.replace(
        r#""item":{"enum":{"id":20000,"name":"mood""#,
        r#""item":{"enum":{"id":20000,"name":"temper""#,
    );
    let objects = open(&entries((1, &lines)), &key()).unwrap().objects;
    let (_, columns) = objects.iter().find_map(|it| it.item.relation()).unwrap();
    assert_eq!(columns[1].ty.to_string(), "temper[]");
}

#[test]
fn newer_and_mixed_versions_are_refused() {
    let refusal = |version| {
        let mut entries = entries(RELEASED[0]);
        entries[1][0] = version;
        open(&entries, &key()).unwrap_err().state
    };
    assert_eq!(refusal(VERSION + 1), SqlState::FEATURE_NOT_SUPPORTED);
    assert_eq!([0, VERSION].map(refusal), [SqlState::DATA_CORRUPTED; 2]);
}
