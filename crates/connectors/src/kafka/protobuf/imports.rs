//! Compiling a registry's Protobuf schema together with the files that it imports.

use freshet_catalog::source::SchemaText;
use freshet_repr::Result;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::FileDescriptor;

use super::invalid;

/// The name under which the schema itself is compiled.
const ROOT: &str = "registered schema.proto";

struct Files(SchemaText);

/// The registry has these built in, so a schema imports them without a reference. Each is a package
/// and its definitions.
fn built_in(name: &str) -> Option<(&'static str, String)> {
    let message = |name: &str, fields: &[&str]| {
        let fields = (1..).zip(fields).map(|(number, field)| format!("{field} = {number};"));
        format!("message {name} {{ {} }}", String::from_iter(fields))
    };
    Some(match name {
        "google/type/date.proto" => {
            ("google.type", message("Date", &["int32 year", "int32 month", "int32 day"]))
        }
        "google/type/timeofday.proto" => (
            "google.type",
            message("TimeOfDay", &["int32 hours", "int32 minutes", "int32 seconds", "int32 nanos"]),
        ),
        "google/type/money.proto" => (
            "google.type",
            message("Money", &["string currency_code", "int64 units", "int32 nanos"]),
        ),
        "google/type/latlng.proto" => {
            ("google.type", message("LatLng", &["double latitude", "double longitude"]))
        }
        "confluent/type/decimal.proto" => (
            "confluent.type",
            message("Decimal", &["bytes value", "uint32 precision", "int32 scale"]),
        ),
        "confluent/meta.proto" => {
            let meta = ["string doc", "map<string, string> params", "repeated string tags"];
            let options = [
                ("File", "file"),
                ("Message", "message"),
                ("Field", "field"),
                ("Enum", "enum"),
                ("EnumValue", "enum_value"),
            ];
            let options = String::from_iter(options.map(|(of, name)| {
                format!("extend google.protobuf.{of}Options {{ Meta {name}_meta = 1088; }}")
            }));
            let import = r#"import "google/protobuf/descriptor.proto";"#;
            ("confluent", format!("{import} {} {options}", message("Meta", &meta)))
        }
        _ => return None,
    })
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Files(SchemaText { text, references }) = self;
        match (references.iter().find(|(own, _)| own == name), built_in(name)) {
            _ if name == ROOT => File::from_source(name, text),
            (Some((_, text)), _) => File::from_source(name, text),
            (None, Some((package, definitions))) => File::from_source(
                name,
                &format!(r#"syntax = "proto3"; package {package}; {definitions}"#),
            ),
            (None, None) => GoogleFileResolver::new().open_file(name),
        }
    }
}

pub fn compile(schema: &SchemaText) -> Result<FileDescriptor> {
    let mut compiler = protox::Compiler::with_file_resolver(Files(schema.clone()));
    let pool = compiler.open_file(ROOT).map_err(invalid)?.descriptor_pool();
    pool.get_file_by_name(ROOT).ok_or_else(|| invalid("the schema is empty"))
}
