//! Where Freshet differs from PostgreSQL 15 on purpose.

use super::Outcome;

pub fn is_known(_expression: &str, _ours: &Outcome, _theirs: &Outcome) -> bool {
    false
}
