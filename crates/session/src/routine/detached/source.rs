//! What a query without tables reads from.

use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Contents;
use freshet_expr::Scalar;
use freshet_plan::Size;
use freshet_plan::logical::{Relation, RowMark};
use freshet_plan::statistics::Statistics;
use freshet_query::{Batches, Filter, Index, IndexReader, LookupKey, Methods, Rows, Source};
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::vector::Morsel;
use freshet_repr::{CollectionId, Error, Interrupt, Result, Row, ShardId, error};

pub struct Nothing;

fn absent<T>() -> Result<T> {
    Err(Error::internal("there are no tables here"))
}

impl Contents for Nothing {
    fn rows(&self, _: ShardId) -> Option<u64> {
        None
    }

    fn statistics(&self, _: CollectionId) -> Option<Arc<Statistics>> {
        None
    }
}

impl Source for Nothing {
    fn scan(&self, _: CollectionId, _: &Filter) -> Result<Rows> {
        absent()
    }

    fn batches(&self, _: CollectionId) -> Option<Batches> {
        None
    }

    fn morsels(
        &self,
        _: CollectionId,
        _: &Filter,
        _: bool,
    ) -> Result<Option<Vec<Box<dyn Morsel>>>> {
        absent()
    }

    fn interrupt(&self) -> Interrupt {
        Interrupt::default()
    }

    fn lookup_keys(&self, _: CollectionId) -> Vec<LookupKey> {
        Vec::new()
    }

    fn name_of_key(&self, _: CollectionId, _: &[Scalar]) -> Option<String> {
        None
    }

    fn indexes(&self, _: CollectionId) -> Vec<Index> {
        Vec::new()
    }

    fn open_index(
        &self,
        _: CollectionId,
        _: &Index,
        _: &Rc<Filter>,
    ) -> Result<Option<Rc<dyn IndexReader>>> {
        absent()
    }

    fn lookup(&self, _: CollectionId, _: &[Scalar], _: &Row, _: &Filter) -> Result<Option<Rows>> {
        absent()
    }

    fn scan_view(&self, _: CollectionId, _: &Filter) -> Result<Option<Rows>> {
        absent()
    }

    fn lock(&self, _: &RowMark, _: &Row) -> Result<bool> {
        absent()
    }

    fn without_read_set(&self) -> Rc<dyn Source> {
        Rc::new(Nothing)
    }

    fn estimated_rows(&self, _: CollectionId) -> Option<u64> {
        None
    }

    fn statistics(&self, _: CollectionId) -> Option<Arc<Statistics>> {
        None
    }

    fn is_not_null(&self, _: CollectionId, _: usize) -> bool {
        false
    }

    fn size_of(&self, _: &Relation) -> Size {
        Size { rows: 1000.0, has_at_most_one_row: false }
    }

    fn methods(&self) -> Methods {
        Methods::default()
    }

    fn scratch_space(&self) -> Arc<dyn ScratchSpace> {
        Arc::new(Nothing)
    }
}

impl ScratchSpace for Nothing {
    fn new_file(&self) -> std::io::Result<std::fs::File> {
        Err(std::io::Error::other("an immutable function has no scratch files"))
    }

    fn check_scratch_room(&self, _: u64) -> Result<()> {
        Err(error!(OUT_OF_MEMORY, "a query in an immutable function exceeds its memory"))
    }
}
