//! Collations: those that are built in, and those that users create.

use freshet_expr::Collating;
use freshet_repr::{Column, Ctype, ObjectId};

use crate::{Catalog, Item};

pub const DEFAULT_COLLATION: u32 = 100;
pub const C_COLLATION: u32 = 950;
const FIXED: [(u32, &str, &str); 6] = [
    (DEFAULT_COLLATION, "default", ""),
    (C_COLLATION, "C", "C"),
    (951, "POSIX", "POSIX"),
    (962, "ucs_basic", "C"),
    (12340, "C.utf8", "C.utf8"),
    (12341, "und-x-icu", "und"),
];

/// Each language with its regions.
const LOCALES: &str = "af:ZA am:ET ar:AE,EG,MA,SA az:AZ be:BY bg:BG bn:BD,IN bs:BA ca:ES cs:CZ cy:GB da:DK \
    de:AT,BE,CH,DE,LU el:CY,GR en:AU,CA,GB,HK,IE,IN,NZ,PH,SG,US,ZA es:AR,CL,CO,ES,MX,PE,US,VE et:EE eu:ES fa:IR \
    fi:FI fr:BE,CA,CH,FR,LU ga:IE gl:ES gu:IN he:IL hi:IN hr:HR hu:HU hy:AM id:ID is:IS it:CH,IT ja:JP ka:GE \
    kk:KZ km:KH kn:IN ko:KR lt:LT lv:LV mk:MK ml:IN mn:MN mr:IN ms:MY mt:MT nb:NO ne:NP nl:BE,NL nn:NO pa:IN \
    pl:PL pt:BR,PT ro:RO ru:RU,UA si:LK sk:SK sl:SI sq:AL sr:RS sv:FI,SE sw:KE ta:IN te:IN th:TH tr:TR uk:UA \
    ur:PK uz:UZ vi:VN zh:CN,HK,SG,TW";
const FIRST_LOCALE_OID: u32 = 0x7f00_0000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collation {
    /// As it was written. ICU gives the order under either provider.
    pub locale: String,
    pub is_icu: bool,
    pub is_deterministic: bool,
}

impl Collation {
    pub fn is_linguistic(&self) -> bool {
        let name = self.locale.split('.').next().unwrap_or_default();
        self.is_icu || !["C", "POSIX"].iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    pub fn ctype(&self) -> Ctype {
        if self.is_linguistic() || self.locale.contains('.') {
            Ctype::Unicode
        } else {
            Ctype::Ascii
        }
    }

    /// `None` if it sorts by code point.
    pub fn collating(&self, named: u32) -> Option<Collating> {
        let Collation { locale, is_deterministic, .. } = self;
        self.is_linguistic().then(|| Collating {
            locale: locale.clone(),
            is_deterministic: *is_deterministic,
            named,
        })
    }
}

/// Each with its OID and its name. Columns store the OID, so it follows from the name alone.
pub fn builtin_collations() -> &'static [(u32, String, Collation)] {
    static ALL: std::sync::LazyLock<Vec<(u32, String, Collation)>> =
        std::sync::LazyLock::new(|| {
            let entry = |oid, name: String, locale: &str| {
                let (locale, is_icu) = (locale.to_owned(), name.ends_with("-x-icu"));
                (oid, name, Collation { locale, is_icu, is_deterministic: true })
            };
            let mut all =
                Vec::from(FIXED.map(|(oid, name, locale)| entry(oid, name.to_owned(), locale)));
            for (language, regions) in LOCALES.split(' ').filter_map(|it| it.split_once(':')) {
                let oid = |region: &str, form: u32| {
                    let letters = language.bytes().chain(format!("{region:@<2}").into_bytes());
                    FIRST_LOCALE_OID
                        + letters.fold(0, |sum, letter| sum * 32 + u32::from(letter & 31)) * 4
                        + form
                };
                all.push(entry(oid("", 0), format!("{language}-x-icu"), language));
                for region in regions.split(',') {
                    let (tag, name) =
                        (format!("{language}-{region}"), format!("{language}_{region}.utf8"));
                    all.push(entry(oid(region, 0), format!("{tag}-x-icu"), &tag));
                    all.push(entry(oid(region, 1), name.clone(), &name));
                    all.push(entry(oid(region, 2), format!("{language}_{region}"), &name));
                }
            }
            all.sort_by_key(|it| it.0);
            all
        });
    &ALL
}

pub fn builtin_collation(oid: u32) -> Option<(&'static str, &'static Collation)> {
    let all = builtin_collations();
    all.binary_search_by_key(&oid, |it| it.0).ok().map(|at| (&*all[at].1, &all[at].2))
}

impl Catalog {
    /// With its bare name. `default` is not among them.
    pub fn collation(&self, oid: u32) -> Option<(&str, &Collation)> {
        builtin_collation(oid).filter(|_| oid != DEFAULT_COLLATION).or_else(|| {
            let object = self.get(ObjectId(oid.into()))?;
            if let Item::Collation(collation) = &object.item {
                Some((&object.name, collation))
            } else {
                None
            }
        })
    }

    /// How the column's values are told apart, unless that is by their bytes.
    pub fn equality_of(&self, column: &Column) -> Option<Collating> {
        self.collation(column.collation?)?.1.collating(0).filter(|it| !it.is_deterministic)
    }

    /// `None` if the database sorts by code point.
    pub fn default_collation(&self, database: ObjectId) -> Option<&Collation> {
        if let Item::Database(database) = &self.get(database)?.item {
            database.collation.as_ref()
        } else {
            None
        }
    }
}
