//! Roles, `GRANT` and `REVOKE`.

use freshet_catalog::{Attribute, Class, ObjectKind, Secret};
use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{
    Ddl, Grantable, Granted, Granting, Ident, PrivilegeList, RoleChange, RoleName, RoleOptions,
};

impl Reader {
    /// Takes `ROLE` or one of its synonyms.
    pub(super) fn role_word(&mut self) -> Option<&'static str> {
        if self.at("user mapping") { None } else { self.eat_any(&["role", "user", "group"]) }
    }

    pub(super) fn create_role(&mut self, can_log_in: bool) -> Result<Ddl> {
        let name = self.new_bare_name(|reader| reader.new_role_name().map(Ident::new))?;
        let mut options = self.role_options(true)?;
        if can_log_in {
            options.attributes.insert(0, (Attribute::Login, true));
        }
        Ok(Ddl::CreateRole(name, options))
    }

    pub(super) fn reassign(&mut self) -> Result<Ddl> {
        let from = self.behind("reassign owned by", Self::roles)?;
        Ok(Ddl::Reassign { from, to: self.behind("to", Self::role)? })
    }

    pub(super) fn roles(&mut self) -> Result<Vec<RoleName>> {
        self.list(Self::role)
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
            RoleName::Current | RoleName::Session => {
                bail!(RESERVED_NAME, "{word} cannot be used as a role name here")
            }
        }
    }

    pub(super) fn alter_role(&mut self) -> Result<Ddl> {
        self.refuse(&["all"])?;
        let role = self.role()?;
        self.refuse(&["in database"])?;
        if let Some(words) = self.eat_any(&["add user", "drop user"]) {
            let how = Granting { revokes: words == "drop user", ..Granting::default() };
            return Ok(Ddl::Membership { groups: vec![role], members: self.roles()?, how });
        }
        let change = if self.eat("rename to") {
            RoleChange::Rename(self.new_role_name()?)
        } else if matches!(self.word(), "set" | "reset") {
            self.setting_change().map(|(name, values)| RoleChange::Setting(name, values))?
        } else {
            RoleChange::Options(self.role_options(false)?)
        };
        Ok(Ddl::AlterRole(role, change))
    }

    fn role_options(&mut self, is_new: bool) -> Result<RoleOptions> {
        self.eat("with");
        let mut options = RoleOptions::default();
        while !self.at_end() {
            let word = self.word().to_owned();
            let named = |name| Attribute::ALL.iter().find(|it| Some(it.1) == name).map(|it| it.0);
            let attribute = (named(Some(&word)).map(|it| (it, true)))
                .or_else(|| named(word.strip_prefix("no")).map(|it| (it, false)));
            let lists = ["in role", "in group", "role", "user", "admin"];
            let is_repeated = if is_new && let Some(words) = self.eat_any(&lists) {
                let list = match words {
                    "admin" => &mut options.admins,
                    "role" | "user" => &mut options.members,
                    _ => &mut options.groups,
                };
                !std::mem::replace(list, self.roles()?).is_empty()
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
        let revokes = self.either("revoke", "grant")?;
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

    pub(super) fn grant(&mut self) -> Result<Ddl> {
        let (mut how, privileges) = self.granted()?;
        if !self.eat("on") {
            if privileges.iter().any(|(_, columns)| !columns.is_empty()) {
                bail!(
                    INVALID_GRANT_OPERATION,
                    "column names cannot be included in GRANT/REVOKE ROLE"
                );
            }
            let groups = privileges.into_iter().map(|(name, _)| RoleName::Named(name)).collect();
            let members = self.grantees(&mut how, "with admin option")?;
            return Ok(Ddl::Membership { groups, members, how });
        }
        let on = if self.eat("all") {
            let kind =
                ObjectKind::ALL.iter().copied().find(|it| it.is_routine() && self.at(it.plural()));
            let class = self.class()?;
            self.expect("in schema")?;
            Grantable::AllIn(class, kind, self.list(Self::identifier)?)
        } else {
            // A table may have the name of a kind.
            let has_kind = matches!(self.peek_at(1), Token::Word(_))
                && !matches!(self.word_at(1), "to" | "from");
            self.refuse(if has_kind { &["large object", "parameter"] } else { &[] })?;
            let kind = if has_kind { self.object_kind("GRANT ON")? } else { ObjectKind::Table };
            Grantable::Named(kind, self.list(|reader| reader.subject(kind))?)
        };
        let grantees = self.grantees(&mut how, "with grant option")?;
        Ok(Ddl::Privileges { on, list: PrivilegeList { privileges, grantees, how } })
    }

    fn class(&mut self) -> Result<Class> {
        Ok(match self.eat_any(&["tables", "sequences", "types", "schemas"]) {
            Some("tables") => Class::Relation,
            Some("sequences") => Class::Sequence,
            Some("types") => Class::Type,
            Some(_) => Class::Schema,
            None => self
                .expect_any(&["functions", "procedures", "routines"])
                .map(|_| Class::Function)?,
        })
    }

    pub(super) fn default_privileges(&mut self) -> Result<Ddl> {
        let (mut creators, mut schemas) = (Vec::new(), Vec::new());
        while let Some(words) = self.eat_any(&["for role", "for user", "in schema"]) {
            match words {
                "in schema" => schemas.extend(self.list(Self::identifier)?),
                _ => creators.extend(self.roles()?),
            }
        }
        let (mut how, privileges) = self.granted()?;
        let class = self.behind("on", Self::class)?;
        let grantees = self.grantees(&mut how, "with grant option")?;
        let list = PrivilegeList { privileges, grantees, how };
        Ok(Ddl::Defaults { creators, schemas, class, list })
    }
}
