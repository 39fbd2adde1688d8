//! Physical plans rendered as dataflows on timely workers.
