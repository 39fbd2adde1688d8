//! An object's owner, and what has been granted on it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{BitAnd, BitOr, Sub};

use freshet_repr::ObjectId;
use serde::{Deserialize, Serialize};

use crate::builtin::{self, EVERYBODY, SUPERUSER_ID};
use crate::policy::RowSecurity;
use crate::{Class, Object};

/// A set. Its bits are a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Privileges(u16);

/// By bit, each with the letter that it has in an `aclitem`.
const PRIVILEGES: [(&str, char); 12] = [
    ("INSERT", 'a'),
    ("SELECT", 'r'),
    ("UPDATE", 'w'),
    ("DELETE", 'd'),
    ("TRUNCATE", 'D'),
    ("REFERENCES", 'x'),
    ("TRIGGER", 't'),
    ("EXECUTE", 'X'),
    ("USAGE", 'U'),
    ("CREATE", 'C'),
    ("TEMPORARY", 'T'),
    ("CONNECT", 'c'),
];

impl Privileges {
    pub const NONE: Privileges = Privileges(0);
    pub const INSERT: Privileges = Privileges::of("a");
    pub const SELECT: Privileges = Privileges::of("r");
    pub const UPDATE: Privileges = Privileges::of("w");
    pub const DELETE: Privileges = Privileges::of("d");
    pub const TRUNCATE: Privileges = Privileges::of("D");
    pub const REFERENCES: Privileges = Privileges::of("x");
    pub const TRIGGER: Privileges = Privileges::of("t");
    pub const EXECUTE: Privileges = Privileges::of("X");
    pub const USAGE: Privileges = Privileges::of("U");
    pub const CREATE: Privileges = Privileges::of("C");
    pub const TEMPORARY: Privileges = Privileges::of("T");
    pub const CONNECT: Privileges = Privileges::of("c");
    pub const OF_COLUMNS: Privileges = Privileges::of("arwx");

    /// By their letters.
    pub const fn of(letters: &str) -> Privileges {
        let (mut bits, mut at) = (0, 0);
        while at < letters.len() * PRIVILEGES.len() {
            let (letter, bit) = (letters.as_bytes()[at / PRIVILEGES.len()], at % PRIVILEGES.len());
            bits |= ((PRIVILEGES[bit].1 as u8 == letter) as u16) << bit;
            at += 1;
        }
        Privileges(bits)
    }

    pub fn named(word: &str) -> Option<Privileges> {
        let word = if word.eq_ignore_ascii_case("temp") { "temporary" } else { word };
        PRIVILEGES
            .iter()
            .position(|it| it.0.eq_ignore_ascii_case(word))
            .map(|it| Privileges(1 << it))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Privileges) -> bool {
        !(self & other).is_empty()
    }

    /// Each member with its word and its letter.
    pub fn each(self) -> impl Iterator<Item = (Privileges, &'static str, char)> {
        let all = PRIVILEGES.iter().enumerate().map(|(bit, it)| (Privileges(1 << bit), it.0, it.1));
        all.filter(move |it| self.meets(it.0))
    }
}

impl BitOr for Privileges {
    type Output = Privileges;

    fn bitor(self, other: Privileges) -> Privileges {
        Privileges(self.0 | other.0)
    }
}

impl BitAnd for Privileges {
    type Output = Privileges;

    fn bitand(self, other: Privileges) -> Privileges {
        Privileges(self.0 & other.0)
    }
}

impl Sub for Privileges {
    type Output = Privileges;

    fn sub(self, other: Privileges) -> Privileges {
        Privileges(self.0 & !other.0)
    }
}

impl Class {
    /// What an object has before the first `GRANT` or `REVOKE`.
    pub fn first_grants(self, owner: ObjectId) -> Vec<Grant> {
        let public = match self {
            Class::Database => Privileges::of("Tc"),
            Class::Type | Class::Function => self.privileges(),
            _ => Privileges::NONE,
        };
        let grants =
            [Grant::new(EVERYBODY, owner, public), Grant::new(owner, owner, self.privileges())];
        grants.into_iter().filter(|grant| !grant.held.is_empty()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub grantee: ObjectId,
    pub grantor: ObjectId,
    pub held: Privileges,
    /// Those of them that the grantee may pass on.
    pub grantable: Privileges,
}

impl Grant {
    pub fn new(grantee: ObjectId, grantor: ObjectId, held: Privileges) -> Grant {
        Grant { grantee, grantor, held, grantable: Privileges::NONE }
    }

    fn is_between_the_same(&self, other: &Grant) -> bool {
        (self.grantee, self.grantor) == (other.grantee, other.grantor)
    }

    pub fn add_to(self, grants: &mut Vec<Grant>) {
        match grants.iter_mut().find(|it| it.is_between_the_same(&self)) {
            Some(it) => {
                (it.held, it.grantable) = (it.held | self.held, it.grantable | self.grantable)
            }
            None => grants.extend(Some(self).filter(|it| !it.held.is_empty())),
        }
    }

    pub fn take_from(self, grants: &mut Vec<Grant>) {
        for it in grants.iter_mut().filter(|it| it.is_between_the_same(&self)) {
            (it.held, it.grantable) =
                (it.held - self.held, it.grantable - self.held - self.grantable);
        }
        grants.retain(|it| !it.held.is_empty());
    }
}

/// What the objects get that a role creates in a schema or database.
#[derive(Clone, Debug)]
pub struct DefaultGrants {
    pub id: ObjectId,
    pub creator: ObjectId,
    pub class: Class,
    /// A database's take the place of [`Class::first_grants`], and a schema's are added.
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug)]
pub struct Rights {
    /// Of an index or constraint, that of its table counts instead.
    pub owner: ObjectId,
    /// `None` for [`Class::first_grants`].
    pub grants: Option<Vec<Grant>>,
    /// By column number.
    pub columns: BTreeMap<i16, Vec<Grant>>,
    pub defaults: Vec<DefaultGrants>,
    pub row_security: RowSecurity,
}

impl Rights {
    pub fn owned_by(owner: ObjectId) -> Rights {
        let (columns, defaults, row_security) = Default::default();
        Rights { owner, grants: None, columns, defaults, row_security }
    }

    /// Every role that it mentions.
    pub fn roles(&self) -> impl Iterator<Item = ObjectId> + '_ {
        let lists = self.grants.iter().chain(self.columns.values());
        let grants = lists.chain(self.defaults.iter().map(|it| &it.grants)).flatten();
        let creators = self.defaults.iter().map(|it| it.creator);
        grants.flat_map(|it| [it.grantee, it.grantor]).chain(creators).chain([self.owner])
    }

    /// The new owner takes the old one's place in each grant.
    pub fn hand_over(&mut self, new: ObjectId) {
        let old = std::mem::replace(&mut self.owner, new);
        let heir = |role| if role == old { new } else { role };
        for grants in self.grants.iter_mut().chain(self.columns.values_mut()) {
            for it in std::mem::take(grants) {
                Grant { grantee: heir(it.grantee), grantor: heir(it.grantor), ..it }.add_to(grants);
            }
        }
    }
}

impl Default for Rights {
    fn default() -> Rights {
        Rights::owned_by(SUPERUSER_ID)
    }
}

impl Object {
    pub fn grants(&self) -> Cow<'_, [Grant]> {
        let first = || self.item.class().map(|it| it.first_grants(self.rights.owner));
        self.rights.grants.as_deref().map_or_else(|| first().unwrap_or_default().into(), Cow::from)
    }

    /// Lets everybody do this with an object that the server supplies.
    pub fn open_to_all(mut self, privileges: Privileges) -> Object {
        let mut grants = self.grants().into_owned();
        Grant::new(EVERYBODY, self.rights.owner, privileges).add_to(&mut grants);
        self.rights.grants = Some(grants);
        self
    }

    /// The roles that cannot be dropped while it is as it is.
    pub(crate) fn roles_needed(&self) -> impl Iterator<Item = ObjectId> + '_ {
        let groups = self.item.role().into_iter().flat_map(|role| role.member_of.keys().copied());
        let subjects = self.item.policy().into_iter().flat_map(|it| it.roles.iter().copied());
        self.rights
            .roles()
            .chain(groups)
            .chain(subjects)
            .filter(|role| role.0 >= builtin::FIRST_USER_ID)
    }
}
