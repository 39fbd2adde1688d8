//! What a statement learns of other systems while it is bound.

use freshet_catalog::Access;
use freshet_catalog::source::{Offer, Upstream, Upstreams};
use freshet_repr::{Column, Interrupt, Result};

use crate::{generator, kafka, postgres};

pub struct Inquirer<'a>(pub &'a Interrupt);

impl Upstreams for Inquirer<'_> {
    fn tables(
        &self,
        upstream: &Upstream,
        access: &Access,
        name: Option<&[String]>,
    ) -> Result<Vec<Offer>> {
        match upstream {
            Upstream::Postgres { publication, .. } => {
                postgres::offers(access, publication, name, self.0)
            }
            Upstream::Generator(generator) => generator::offers(generator.load, name),
            Upstream::Kafka { .. } => Ok(Vec::new()),
        }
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
