//! Scalar, aggregate, window and table functions.

mod aggregate;
mod cast;
mod clock;
mod collated;
mod context;
mod declaration;
mod function;
mod instance;
mod lookup3;
mod mfp;
mod order;
mod regex;
mod resolve;
mod scalar;
mod search;
pub mod syntax;
mod system_catalog;
mod table;
mod user;
mod volatility;
mod window;

pub use self::collated::Collating;
pub use aggregate::{Accumulator, Aggregate, AggregateFunction, Maintenance, Ranked};
pub use cast::{cast, cast_context};
pub use clock::{ClockContext, Drift};
pub use context::{Context, FixedContext};
pub use declaration::{Declaration, Parameter, Pattern, RoutineKind, Scaled, Total, Usage};
pub use declaration::{declarations, declarations_named};
pub use function::catalog::acl_name;
pub use function::{AdvisoryLock, LockKey, LockRequest};
pub use function::{CastContext, Function, POSTGRES_VERSION, SequenceCall};
pub use instance::Description;
pub use lookup3::lookup3;
pub use mfp::Mfp;
pub use order::{ColumnOrder, compare_rows};
pub use resolve::binding::Polymorphism;
pub use resolve::common_type::common_type;
pub use resolve::{
    Overload, Resolved, Routine, resolve_among, resolve_function, resolve_named, resolve_operator,
    resolve_variadic,
};
pub use scalar::{Comparison, Literal, Scalar};
pub use system_catalog::{Defined, Reference, RelationSize, Securable, SlotCall, SystemCatalog};
pub use table::TableFunction;
pub use user::{Package, UserRoutine, install_detached_calls};
pub use volatility::Volatility;
pub use window::{
    Frame, FrameBound, FrameExclusion, FrameUnits, Neighbourhood, Sweep, Tally, Window, WindowCall,
    WindowFunction,
};
