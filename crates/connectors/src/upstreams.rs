//! What a statement learns of other systems while it is bound.

use std::path::Path;

use freshet_catalog::Access;
use freshet_catalog::source::{Offer, Upstream, Upstreams};
use freshet_repr::{Column, Interrupt, Result};

use crate::{files, generator, kafka, postgres};

pub struct Inquirer<'a> {
    pub interrupt: &'a Interrupt,
    pub file_root: Option<&'a Path>,
}

impl Upstreams for Inquirer<'_> {
    fn tables(
        &self,
        upstream: &Upstream,
        access: &Access,
        name: Option<&[String]>,
    ) -> Result<Vec<Offer>> {
        match upstream {
            Upstream::Postgres { publication, .. } => {
                postgres::offers(access, publication, name, self.interrupt)
            }
            Upstream::Generator(generator) => generator::offers(generator.load, name),
            Upstream::Kafka { .. } => Ok(Vec::new()),
        }
    }

    fn check_stage(&self, url: &str) -> Result<()> {
        files::Address::of(url, self.file_root).map(drop)
    }

    fn avro_schema(
        &self,
        registry: &Access,
        subject: &str,
        is_change: bool,
    ) -> Result<(String, Vec<Column>)> {
        kafka::latest_schema(registry, subject, is_change)
    }
}
