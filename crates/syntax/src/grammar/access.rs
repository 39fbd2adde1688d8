//! Roles, `GRANT` and `REVOKE`.

use freshet_catalog::{Attribute, Class, ObjectKind, Secret};
use freshet_repr::{Result, bail, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{
    Access, Grantable, Granted, Granting, PrivilegeList, RoleChange, RoleName, RoleOptions,
};

impl Reader {
    pub(super) fn at_access(&self) -> bool {
        let is_about_role =
            matches!(self.word_at(1), "role" | "user" | "group") && self.word_at(2) != "mapping";
        matches!(self.word(), "grant" | "revoke" | "reassign")
            || (matches!(self.word(), "create" | "alter" | "drop") && is_about_role)
            || self.at("drop owned")
            || self.at("alter default privileges")
    }

    pub(super) fn access(&mut self) -> Result<Access> {
        if matches!(self.word(), "grant" | "revoke") {
            return self.grant();
        } else if self.eat("alter default privileges") {
            return self.default_privileges();
        } else if self.eat("reassign") {
            self.expect("owned by")?;
            let from = self.list(Self::role)?;
            self.expect("to")?;
            return Ok(Access::Reassign { from, to: self.role()? });
        } else if self.eat("drop owned") {
            self.expect("by")?;
            return Ok(Access::DropOwned {
                roles: self.list(Self::role)?,
                cascade: self.cascades(),
            });
        }
        let (verb, noun) = (self.label()?.value, self.label()?.value);
        match &*verb {
            "create" => {
                let (if_not_exists, name) = (self.eat("if not exists"), self.new_role_name()?);
                let mut options = self.role_options(true)?;
                if noun == "user" {
                    options.attributes.insert(0, (Attribute::Login, true));
                }
                Ok(Access::CreateRole { name, if_not_exists, options })
            }
            "drop" => {
                let if_exists = self.eat("if exists");
                Ok(Access::DropRoles { roles: self.list(Self::role)?, if_exists })
            }
            _ => self.alter_role(),
        }
    }

    pub(super) fn role(&mut self) -> Result<RoleName> {
        Ok(match self.eat_any(&["current_user", "current_role", "session_user"]) {
            Some("session_user") => RoleName::Session,
            Some(_) => RoleName::Current,
            None => match self.identifier()?.value {
                name if name == "public" => RoleName::Public,
                name if name == "none" => bail!(RESERVED_NAME, "role name \"none\" is reserved"),
                name => RoleName::Named(name),
            },
        })
    }

    fn new_role_name(&mut self) -> Result<String> {
        let word = self.word().to_ascii_uppercase();
        match self.role()? {
            RoleName::Named(name) => Ok(name),
            RoleName::Public => bail!(RESERVED_NAME, "role name \"public\" is reserved"),
            _ => bail!(RESERVED_NAME, "{word} cannot be used as a role name here"),
        }
    }

    fn alter_role(&mut self) -> Result<Access> {
        self.refuse(&["all"])?;
        let role = self.role()?;
        self.refuse(&["in database"])?;
        if let Some(words) = self.eat_any(&["add user", "drop user"]) {
            let how = Granting { revokes: words == "drop user", ..Granting::default() };
            return Ok(Access::Membership {
                groups: vec![role],
                members: self.list(Self::role)?,
                how,
            });
        }
        let change = if self.eat("rename to") {
            RoleChange::Rename(self.new_role_name()?)
        } else if matches!(self.word(), "set" | "reset") {
            self.setting_change().map(|(name, values)| RoleChange::Setting(name, values))?
        } else {
            RoleChange::Options(self.role_options(false)?)
        };
        Ok(Access::AlterRole(role, change))
    }

    fn role_options(&mut self, is_new: bool) -> Result<RoleOptions> {
        self.eat("with");
        let mut options = RoleOptions::default();
        while !self.at_end() {
            let word = self.word().to_owned();
            let named = |name| Attribute::ALL.iter().find(|it| Some(it.1) == name).map(|it| it.0);
            let attribute = (named(Some(&word)).map(|it| (it, true)))
                .or_else(|| named(word.strip_prefix("no")).map(|it| (it, false)));
            let mut roles =
                |reader: &mut Self, list: fn(&mut RoleOptions) -> &mut Vec<RoleName>| {
                    let given = reader.list(Self::role);
                    given.map(|given| !std::mem::replace(list(&mut options), given).is_empty())
                };
            let is_repeated = if is_new && self.eat_any(&["in role", "in group"]).is_some() {
                roles(self, |options| &mut options.groups)?
            } else if is_new && self.eat_any(&["role", "user"]).is_some() {
                roles(self, |options| &mut options.members)?
            } else if is_new && self.eat("admin") {
                roles(self, |options| &mut options.admins)?
            } else if let Some((attribute, is_set)) = attribute {
                self.advance();
                let is_repeated = options.attributes.iter().any(|it| it.0 == attribute);
                options.attributes.push((attribute, is_set));
                is_repeated
            } else if self.eat("connection limit") {
                options.connection_limit.replace(self.signed_integer()?).is_some()
            } else if self.eat("valid until") {
                options.valid_until.replace(self.string()?).is_some()
            } else if self.eat_any(&["password", "encrypted password"]).is_some() {
                let text = (!self.eat("null")).then(|| self.string()).transpose()?;
                options.password.replace(text.map(Secret::new)).is_some()
            } else {
                self.refuse(&["unencrypted", "sysid"])?;
                return Err(self.unexpected());
            };
            if is_repeated {
                bail!(SYNTAX_ERROR, "conflicting or redundant options");
            }
        }
        Ok(options)
    }

    /// Up to `ON`, `TO` or `FROM`.
    fn granted(&mut self) -> Result<(Granting, Vec<Granted>)> {
        let revokes = self.eat("revoke");
        if !revokes {
            self.expect("grant")?;
        }
        let is_about_option =
            revokes && self.eat_any(&["grant option for", "admin option for"]).is_some();
        let words = self.list(|reader| {
            let word =
                if reader.eat("all privileges") { "all".into() } else { reader.label()?.value };
            Ok((word, reader.optional_list(Self::identifier)?))
        })?;
        Ok((Granting { revokes, is_about_option, ..Granting::default() }, words))
    }

    /// From `TO` or `FROM` on.
    fn grantees(&mut self, how: &mut Granting, option: &str) -> Result<Vec<RoleName>> {
        self.expect(if how.revokes { "from" } else { "to" })?;
        let roles = self.list(|reader| {
            reader.eat("group");
            reader.role()
        })?;
        how.is_about_option |= !how.revokes && self.eat(option);
        how.grantor = self.after("granted by", Self::role)?;
        how.cascade = how.revokes && self.cascades();
        Ok(roles)
    }

    fn grant(&mut self) -> Result<Access> {
        let (mut how, privileges) = self.granted()?;
        if !self.eat("on") {
            let group = |(name, columns): (String, Vec<_>)| match columns.is_empty() {
                true => Ok(RoleName::Named(name)),
                false => Err(error!(
                    INVALID_GRANT_OPERATION,
                    "column names cannot be included in GRANT/REVOKE ROLE"
                )),
            };
            let groups = privileges.into_iter().map(group).collect::<Result<_>>()?;
            let members = self.grantees(&mut how, "with admin option")?;
            return Ok(Access::Membership { groups, members, how });
        }
        let on = if self.eat("all") {
            let class = self.class()?;
            self.expect("in schema")?;
            Grantable::AllIn(class, self.list(Self::identifier)?)
        } else {
            // A table may have the name of a kind.
            let has_kind = matches!(self.peek_at(1), Token::Word(_))
                && !matches!(self.word_at(1), "to" | "from");
            self.refuse(if has_kind { &["large object", "parameter"] } else { &[] })?;
            let kind = if has_kind { self.object_kind("GRANT ON")? } else { ObjectKind::Table };
            Grantable::Named(kind, self.list(|reader| reader.name_of_kind(kind))?)
        };
        let grantees = self.grantees(&mut how, "with grant option")?;
        Ok(Access::Privileges { on, list: PrivilegeList { privileges, grantees, how } })
    }

    fn class(&mut self) -> Result<Class> {
        let words =
            ["tables", "sequences", "types", "schemas", "functions", "procedures", "routines"];
        Ok(match self.expect_any(&words)? {
            "tables" => Class::Relation,
            "sequences" => Class::Sequence,
            "types" => Class::Type,
            "schemas" => Class::Schema,
            _ => Class::Function,
        })
    }

    fn default_privileges(&mut self) -> Result<Access> {
        let (mut creators, mut schemas) = (Vec::new(), Vec::new());
        while let Some(words) = self.eat_any(&["for role", "for user", "in schema"]) {
            match words {
                "in schema" => schemas.extend(self.list(Self::identifier)?),
                _ => creators.extend(self.list(Self::role)?),
            }
        }
        let (mut how, privileges) = self.granted()?;
        self.expect("on")?;
        let (class, grantees) = (self.class()?, self.grantees(&mut how, "with grant option")?);
        Ok(Access::Defaults {
            creators,
            schemas,
            class,
            list: PrivilegeList { privileges, grantees, how },
        })
    }
}
