//! The extended protocol: `Parse` makes a prepared statement, `Bind` a portal of it with parameters,
//! and `Execute` takes rows from that.

use freshet_repr::Charset;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use freshet_expr::Literal;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Arena, Datum, Error, Result, Type, bail};

use super::Backend;
use crate::client::{Bind, Format, Response};
use crate::executor::Outcome;
use crate::portal::Portal;
use crate::prepared::Prepared;
use crate::session::Session;

impl Backend<'_> {
    pub(super) fn parse(&mut self, name: &str, text: &str, type_oids: &[u32]) -> Result<()> {
        let session = &mut self.session;
        if name.is_empty() {
            session.prepared.remove(name);
        }
        let prepared = session.prepare_once((text, type_oids), |session| {
            let mut statements = freshet_syntax::parse(text)?;
            if statements.len() > 1 {
                bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
            }
            let types =
                type_oids.iter().map(|oid| type_of(*oid, session)).collect::<Result<_>>()?;
            Prepared::new(statements.pop(), types, session)
        })?;
        session.prepared.insert(name, prepared, false)?;
        self.send(Response::Parsed);
        Ok(())
    }

    pub(super) fn bind(&mut self, bind: &Bind) -> Result<()> {
        let session = &mut self.session;
        let prepared = session.prepared.find(&bind.statement)?;
        let (given, needed) = (bind.parameters.len(), prepared.parameters.len());
        let formats = bind.parameter_formats.len();
        if formats > 1 && formats != given {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message has {formats} parameter formats but {given} parameters"
            );
        }
        if given != needed {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message supplies {given} parameters, but prepared statement \"{}\" requires {needed}",
                bind.statement
            );
        }
        session.block.admit(prepared.session_command())?;
        let context = session.text_context(prepared.parameters.iter());

        let (types, charset) = (prepared.parameter_types(session)?, self.pipeline.client.charset());
        let parameters = decode_parameters(bind, &types, charset.as_deref(), &*context)?;
        let columns = prepared.columns(session)?;
        let formats = bind.result_formats.len();
        if let Some(columns) = columns.as_ref().filter(|all| formats > 1 && formats != all.len()) {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message has {formats} result formats but query has {} columns",
                columns.len()
            );
        }
        // A portal that is kept for later must not show what its transaction writes meanwhile.
        let starts_now = !bind.portal.is_empty() && session.block.in_block() && prepared.is_query();
        let statement = (prepared, parameters);
        let portal =
            session.portals.bind(&bind.portal, statement, columns, &bind.result_formats)?;
        if starts_now {
            let portal = portal.clone();
            self.open(&bind.portal, &portal)?;
        }
        self.send(Response::Bound);
        Ok(())
    }

    pub(super) fn describe_statement(&mut self, name: &str) -> Result<()> {
        let prepared = self.session.prepared.find(name)?;
        if prepared.returns_rows() {
            self.session.block.admit(None)?;
        }
        self.send(Response::Parameters(&prepared.parameters));
        let columns = prepared.columns(&self.session)?;
        self.send(columns.as_ref().map_or(Response::NoColumns, |it| Response::Columns(it, &[])));
        Ok(())
    }

    pub(super) fn describe_portal(&mut self, name: &str) -> Result<()> {
        let portal = self.session.portals.find(name, "portal")?;
        self.pipeline.client.send(match &portal.columns {
            Some(columns) => {
                self.session.block.admit(None)?;
                Response::Columns(columns, &portal.formats)
            }
            None => Response::NoColumns,
        });
        Ok(())
    }

    pub(super) fn execute(&mut self, name: &str, limit: Option<u64>) -> Result<()> {
        let portal = self.session.portals.find(name, "portal")?.clone();
        if portal.unstarted().is_some_and(|prepared| prepared.statement.is_none()) {
            self.send(Response::EmptyQuery);
            return Ok(());
        }
        let start = Instant::now();
        let outcome = self.open(name, &portal)?;
        let columns = portal.columns.as_deref().unwrap_or_default();
        let (tag, is_suspended) = self.finish(outcome, columns, &portal.formats, limit)?;
        if let Some(statement) = portal.statement() {
            self.note_run(statement, start, &tag);
        }
        self.send(if is_suspended { Response::Suspended } else { Response::Complete(&tag) });
        Ok(())
    }

    fn open(&mut self, name: &str, portal: &Portal) -> Result<Outcome> {
        if let Some(statement) = portal.statement().filter(|_| portal.unstarted().is_some()) {
            self.show_running(statement);
        }
        self.session.open_portal(name, portal, &mut self.pipeline)
    }
}

fn type_of(oid: u32, session: &Session) -> Result<Type> {
    if oid == 0 {
        return Ok(Type::Unknown);
    }
    (session.catalog().type_by_oid(oid))
        .ok_or_else(|| Error::unsupported(format!("a parameter of the type with OID {oid}")))
}

fn decode_parameters(
    bind: &Bind,

    types: &[Type],
    charset: Option<&Charset>,
    context: &dyn TextContext,
) -> Result<Rc<[Literal]>> {
    let arena = Arena::new();
    let decode = |(index, (value, ty)): (usize, (&Option<Bytes>, &Type))| {
        let number = index + 1;
        let locate = |mut error: Error, value: &str| {
            if error.message == "incorrect binary data format" {
                error.message += &format!(" in bind parameter {number}");
            }
            error.with_context(match &*bind.portal {
                "" => format!("unnamed portal parameter ${number}{value}"),
                name => format!("portal \"{name}\" parameter ${number}{value}"),
            })
        };

        let format = Format::of(&bind.parameter_formats, index);
        let converted = value.as_ref().zip(charset).map(|(bytes, charset)| {
            let convert = |bytes: &[u8]| charset.decode(bytes).map(String::into_bytes);
            match format {
                Format::Text => convert(bytes),
                Format::Binary => codec::transcode_binary(bytes, ty, &convert),
            }
        });
        let converted = converted.transpose().map_err(|error| locate(error, ""))?;
        let datum = match (converted.as_deref().or(value.as_deref()), format) {
            (None, _) => Datum::Null,
            (Some(bytes), Format::Binary) => {
                codec::parse_binary(bytes, ty, &arena).map_err(|error| locate(error, ""))?
            }
            (Some(bytes), Format::Text) => {
                let text = codec::utf8(bytes).map_err(|error| locate(error, ""))?;
                let datum = codec::parse_text(text, ty, context, &arena);
                datum.map_err(|error| locate(error, " = '...'"))?
            }
        };
        Ok(Literal::new(datum, ty.clone()))
    };
    bind.parameters.iter().zip(types).enumerate().map(decode).collect()
}
