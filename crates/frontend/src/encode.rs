//! Responses as the server's messages.

use bytes::{BufMut, BytesMut};
use freshet_repr::Charset;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Error, Row, error};
use freshet_session::{Format, OutputColumn, Response, Severity, Status};
use pgwire::messages::Message;
use pgwire::messages::copy::{
    CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA,
};
use pgwire::messages::data::{
    DataRow, FieldDescription, NoData, ParameterDescription, RowDescription,
};
use pgwire::messages::extendedquery::{
    BindComplete, CloseComplete, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::NotificationResponse;
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ErrorResponse, NoticeResponse, ReadyForQuery,
    TransactionStatus,
};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use std::sync::Arc;

use crate::registry::CancelKey;

/// Whole messages that wait to be written.
pub struct Output {
    pub bytes: BytesMut,
    /// Set by a message that is too long to send. Nothing more is queued until it is taken.
    pub failure: Option<Error>,

    /// The client's encoding, unless that is UTF-8.
    pub charset: Option<Arc<Charset>>,
    key: CancelKey,
    scratch: Scratch,
}

/// Buffers that each row reuses.
#[derive(Default)]
struct Scratch {
    row: DataRow,
    text: String,
    binary: Vec<u8>,
}

impl Output {
    pub fn new(key: CancelKey) -> Output {
        Output {
            bytes: BytesMut::new(),
            failure: None,
            charset: None,
            key,
            scratch: Scratch::default(),
        }
    }

    pub fn release_memory(&mut self) {
        self.bytes = BytesMut::from(&*self.bytes);
        self.scratch = Scratch::default();
    }

    pub fn message(&mut self, message: &impl Message) {
        let start = self.bytes.len();
        if self.failure.is_none() && message.encode(&mut self.bytes).is_err() {
            self.bytes.truncate(start);

            self.failure = Some(too_long());
        } else if let Some(charset) = self.charset.as_ref().filter(|_| self.failure.is_none()) {
            crate::transcode::to_client(&mut self.bytes, start, charset);
        }
    }

    pub fn put(&mut self, response: Response<'_>) {
        match response {
            Response::LoggedIn => {
                let CancelKey { process_id, secret } = self.key;
                self.message(&BackendKeyData::new(process_id, SecretKey::I32(secret)));
            }
            Response::Notification(it) => {
                self.message(&NotificationResponse::new(
                    it.process_id,
                    it.channel.clone(),
                    it.payload.clone(),
                ));
            }
            Response::Setting { name, value } => {
                self.message(&ParameterStatus::new(name.to_owned(), value.to_owned()));
            }
            Response::Ready(status) => self.message(&ReadyForQuery::new(match status {
                Status::Idle => TransactionStatus::Idle,
                Status::InBlock => TransactionStatus::Transaction,
                Status::Failed => TransactionStatus::Error,
            })),
            Response::Parsed => self.message(&ParseComplete::new()),
            Response::Bound => self.message(&BindComplete::new()),
            Response::Closed => self.message(&CloseComplete::new()),
            Response::Parameters(types) => {
                self.message(&ParameterDescription::new(types.iter().map(|ty| ty.oid()).collect()));
            }
            Response::Columns(columns, formats) => self.message(&describe(columns, formats)),
            Response::NoColumns => self.message(&NoData::new()),
            Response::Row { row, columns, formats, text } => self.row(row, columns, formats, text),
            Response::ConvertedRow(values) => {
                let mut data = BytesMut::new();
                for value in values {
                    data.put_i32(value.as_ref().map_or(-1, |it| it.len() as i32));
                    data.put_slice(value.as_deref().unwrap_or_default());
                }
                self.message(&DataRow::new(data, values.len() as i16));
            }
            Response::Suspended => self.message(&PortalSuspended::new()),
            Response::Complete(tag) => self.message(&CommandComplete::new(tag.to_owned())),
            Response::EmptyQuery => self.message(&EmptyQueryResponse::new()),
            Response::Report(severity, error) if severity >= Severity::Error => {
                self.message(&ErrorResponse::new(fields(severity, error)));
            }
            Response::Report(severity, notice) => {
                self.message(&NoticeResponse::new(fields(severity, notice)));
            }
            Response::CopyIn { format, columns } => {
                let codes = vec![code(format); columns];
                self.message(&CopyInResponse::new(code(format) as i8, columns as i16, codes));
            }
            Response::CopyOut { format, columns } => {
                let codes = vec![code(format); columns];
                self.message(&CopyOutResponse::new(code(format) as i8, columns as i16, codes));
            }
            Response::CopyBoth => {
                self.message(&pgwire::messages::copy::CopyBothResponse::new(0, 0, Vec::new()))
            }
            Response::CopyData(data) => self.copy_data(data),
            Response::CopyDone => self.message(&CopyDone::new()),
        }
    }

    fn row(
        &mut self,
        row: &Row,
        columns: &[OutputColumn],
        formats: &[Format],
        context: &dyn TextContext,
    ) {
        let mut message = std::mem::take(&mut self.scratch.row);
        let Scratch { text, binary, .. } = &mut self.scratch;
        message.data.clear();
        message.field_count = columns.len() as i16;
        for (index, (datum, output)) in row.iter().zip(columns).enumerate() {
            let value = match Format::of(formats, index) {
                _ if datum.is_null() => {
                    message.data.put_i32(-1);
                    continue;
                }
                Format::Text => {
                    text.clear();
                    if let Err(error) = codec::write_text(datum, &output.column.ty, context, text) {
                        self.failure.get_or_insert(error);
                        return;
                    }
                    text.as_bytes()
                }
                Format::Binary => {
                    binary.clear();
                    codec::write_binary(datum, &output.column.ty, binary);
                    binary.as_slice()
                }
            };
            message.data.put_i32(value.len() as i32);
            message.data.put_slice(value);
        }
        self.message(&message);
        self.scratch.row = message;
    }

    /// The message type of `pgwire` owns its data, which would cost an allocation a row.
    fn copy_data(&mut self, data: &[u8]) {
        match i32::try_from(data.len() + 4) {
            Ok(length) if self.failure.is_none() => {
                self.bytes.put_u8(MESSAGE_TYPE_BYTE_COPY_DATA);
                self.bytes.put_i32(length);
                self.bytes.put_slice(data);
            }
            _ => self.failure = Some(too_long()),
        }
    }
}

fn too_long() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "a response is too long for the protocol")
}

fn code(format: Format) -> i16 {
    i16::from(format == Format::Binary)
}

fn describe(columns: &[OutputColumn], formats: &[Format]) -> RowDescription {
    let field = |(index, OutputColumn { column, origin }): (usize, &OutputColumn)| {
        let (table, number) = origin.map_or((0, 0), |(table, number)| (table.0 as i32, number));
        let (name, ty) = (column.name.clone(), &column.ty);
        let format = code(Format::of(formats, index));
        FieldDescription::new(name, table, number, ty.oid(), ty.length(), column.typmod, format)
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

pub fn severity_name(severity: Severity) -> &'static str {
    match severity {
        Severity::Debug => "DEBUG",
        Severity::Log => "LOG",
        Severity::Info => "INFO",
        Severity::Notice => "NOTICE",
        Severity::Warning => "WARNING",
        Severity::Error => "ERROR",
        Severity::Fatal => "FATAL",
    }
}

fn fields(severity: Severity, error: &Error) -> Vec<(u8, String)> {
    let severity = severity_name(severity);
    let position = error.position.map(|position| position.to_string());
    let fields = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(error.state.code())),
        (b'M', Some(&*error.message)),
        (b'D', error.detail.as_deref()),
        (b'H', error.hint.as_deref()),
        (b'P', position.as_deref()),
        (b'W', error.context.as_deref()),
        (b's', error.schema.as_deref()),
        (b't', error.table.as_deref()),
        (b'c', error.column.as_deref()),
        (b'd', error.data_type.as_deref()),
        (b'n', error.constraint.as_deref()),
        (b'R', error.routine.as_deref()),
    ];
    // A NUL would end the field early, and let a quoted value pose as further fields.
    fields.into_iter().filter_map(|(code, text)| Some((code, text?.replace('\0', "")))).collect()
}
