use std::time::Duration;

use freshet_plan::logical::RecursionLimit;
use freshet_repr::SqlState;

use super::tree::{Ddl, LockStrength, LockWait, Motion, Recursion};
use super::*;

/// The messages and positions are those of PostgreSQL 15.
#[test]
fn syntax_errors_name_their_token_and_position() {
    let cases = [
        ("SELEC 1", "syntax error at or near \"SELEC\"", 1),
        ("SELECT 1 +", "syntax error at end of input", 11),
        ("SELECT 1 +;", "syntax error at or near \";\"", 11),
        ("SELECT 'é';\nSELECT 'ü' 'X''y'", "syntax error at or near \"'X''y'\"", 24),
        ("SELECT * FROM (SELECT 1 FROM) AS s", "syntax error at or near \")\"", 29),
        ("SELECT * FROM (SELECT * FROM (SELECT 1 a B) t) s", "syntax error at or near \"B\"", 42),
        ("SELECT 1 < 2 < 3", "syntax error at or near \"<\"", 14),
        ("SELECT 1 END SELECT 2", "syntax error at or near \"SELECT\"", 14),
        ("CREATE TABLE t (a int,)", "syntax error at or near \")\"", 23),
        ("SELECT 'é", "unterminated quoted string at or near \"'é\"", 8),
        ("SELECT 1 /* é", "unterminated /* comment at or near \"/* é\"", 10),
    ];
    for (text, message, position) in cases {
        let error = parse(text).unwrap_err();
        let found = (error.state, &*error.message, error.position);
        assert_eq!(found, (SqlState::SYNTAX_ERROR, message, Some(position)), "{text}");
    }
}

#[test]
fn statements_keep_their_own_text() {
    let text = ";; SELECT ';é' -- ;\n; /* ; */ CREATE VIEW \"ü\" AS SELECT $$;é$$ /* */ ;";
    let statements = parse(text).unwrap();
    let texts: Vec<_> = statements.iter().map(Statement::text).collect();
    assert_eq!(texts, ["SELECT ';é'", "CREATE VIEW \"ü\" AS SELECT $$;é$$"]);
    let Syntax::Ddl(ddl) = &*statements[1].syntax else { panic!("no definition") };
    let Ddl::CreateView(view) = &**ddl else { panic!("no view") };
    assert_eq!(statements[1].excerpt(view.query_span), "SELECT $$;é$$");
    assert!(parse(" -- nothing").unwrap().is_empty());
}

#[test]
fn mutual_recursion_carries_its_limit() {
    let recursion = |words| {
        let query = parse_query(&format!("WITH {words} a (n int) AS (SELECT 1) TABLE a")).unwrap();
        query.with[0].recursion
    };
    assert_eq!(recursion("RECURSIVE"), Recursion::Recursive);
    assert_eq!(recursion("MUTUALLY RECURSIVE"), Recursion::Mutual(None));
    let limits = [
        ("MUTUALLY RECURSIVE (RECURSION LIMIT 3)", RecursionLimit::ErrorAt(3)),
        ("MUTUALLY RECURSIVE (ERROR AT RECURSION LIMIT = 4)", RecursionLimit::ErrorAt(4)),
        ("MUTUALLY RECURSIVE (RETURN AT RECURSION LIMIT 5)", RecursionLimit::ReturnAt(5)),
    ];
    for (words, limit) in limits {
        assert_eq!(recursion(words), Recursion::Mutual(Some(limit)));
    }
}

#[test]
fn fetch_reads_every_forward_form() {
    let cases = [
        ("FETCH c", Some(1), None),
        ("FETCH next", Some(1), None),
        ("FETCH NEXT FROM c", Some(1), None),
        ("FETCH FORWARD 5 IN c", Some(5), None),
        ("FETCH FORWARD ALL c", None, None),
        ("FETCH 2 c WITH (timeout = '1.5s')", Some(2), Some(Duration::from_millis(1500))),
    ];
    for (text, expected_count, expected_timeout) in cases {
        let statement = parse(text).unwrap().remove(0);
        let Some(SessionCommand::Fetch { motion: Motion::Forward(count), timeout, .. }) =
            statement.session_command()
        else {
            panic!("{text} is no FETCH");
        };
        assert_eq!((*count, *timeout), (expected_count, expected_timeout), "{text}");
    }
}

#[test]
fn row_locks_keep_their_strength_and_what_to_do_about_waiting() {
    let query = parse_query(
        "(SELECT FROM a, b FOR KEY SHARE OF a, b NOWAIT) LIMIT 1
         FOR NO KEY UPDATE SKIP LOCKED FOR SHARE OF b FOR UPDATE",
    );
    let locks = query.unwrap().locks.into_iter().map(|it| (it.strength, it.of.len(), it.wait));
    let expected = [
        (LockStrength::KeyShare, 2, LockWait::NoWait),
        (LockStrength::NoKeyUpdate, 0, LockWait::SkipLocked),
        (LockStrength::Share, 1, LockWait::Block),
        (LockStrength::Update, 0, LockWait::Block),
    ];
    assert_eq!(Vec::from_iter(locks), expected);
}

#[test]
fn a_template_loses_only_the_constants_that_are_values() {
    let cases = [
        ("SELECT 1 FROM t WHERE a = 2 ORDER BY 1, 2", "SELECT 1 FROM t WHERE a = ? ORDER BY 1, 2"),
        ("UPDATE t SET a = a - 1 + -2, b = 'é';", "UPDATE t SET a = a - ? + ?, b = ?;"),
        (
            "DELETE FROM t WHERE a < date '1' OR b = -1::int",
            "DELETE FROM t WHERE a < date '1' OR b = -?::int",
        ),
        ("SELECT f(1) FILTER (WHERE a IN (2)), 3", "SELECT f(1) FILTER (WHERE a IN (?)), 3"),
        (
            "INSERT INTO t VALUES (1) ON CONFLICT (a) WHERE b = 2 DO UPDATE SET b = 3 RETURNING 4",
            "INSERT INTO t VALUES (?) ON CONFLICT (a) WHERE b = 2 DO UPDATE SET b = ? RETURNING 4",
        ),
    ];
    for (text, shape) in cases {
        let template = Template::of(text).unwrap();
        assert_eq!(template.shape().replace('\0', "?"), shape);
        let (parsed, plain) = (template.parse().unwrap(), parse(text).unwrap().remove(0));
        assert_eq!((parsed.text(), parsed.fingerprint), (plain.text(), plain.fingerprint));
    }
    for text in ["", "BEGIN", "SELECT $1", "SELECT 1; SELECT 2", "SELECT 'a"] {
        assert!(Template::of(text).is_none(), "{text}");
    }
}
