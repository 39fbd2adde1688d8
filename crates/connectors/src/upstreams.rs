//! What a statement learns of other systems while it is bound.

use std::path::Path;

use freshet_catalog::Access;
use freshet_catalog::source::{Encoding, Format, Offer, Upstream, Upstreams, Wanted};
use freshet_catalog::stage::{self, FileChoice, FileFormat, Location};
use freshet_repr::{Interrupt, Result};

use crate::{generator, kafka, postgres};

pub struct Inquirer<'a> {
    pub interrupt: &'a Interrupt,
    pub file_root: Option<&'a Path>,
    pub scratch_folder: &'a Path,
}

impl Upstreams for Inquirer<'_> {
    fn tables(
        &self,
        upstream: &Upstream,
        access: &Access,
        wanted: Wanted<'_>,
    ) -> Result<Vec<Offer>> {
        match upstream {
            Upstream::Postgres { publication, .. } => {
                postgres::offers(access, publication, wanted, self.interrupt)
            }
            Upstream::Generator(generator) => generator::offers(generator.load, wanted),
            Upstream::Kafka { .. } => Ok(Vec::new()),
        }
    }

    fn check_stage(&self, url: &str) -> Result<()> {
        freshet_files::Address::of(url, self.file_root).map(drop)
    }

    fn file_columns(
        &self,
        from: &Location,
        choice: &FileChoice,
        format: &mut FileFormat,
    ) -> Result<stage::Wanted> {
        let Inquirer { interrupt, file_root: root, scratch_folder } = *self;
        freshet_files::Stages { root, scratch_folder, interrupt }.describe(from, choice, format)
    }

    fn latest_encoding(
        &self,
        registry: &Access,
        subject: &str,
        format: Format,
        is_change: bool,
    ) -> Result<Encoding> {
        kafka::latest_encoding(registry, subject, format, is_change)
    }
}
