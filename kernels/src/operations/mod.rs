//! The settings that [`Backend`](crate::Backend)'s operations take, with the formula that each
//! stands for.

mod attention;
mod grouped;
mod recurrent;
mod rowwise;

pub use attention::{Attention, KvSource, LatentAttention, LatentInputs, PositionScale};
pub use grouped::{
    ExpertGroups, GroupedLinear, MAX_EXPERTS, MAX_TOP_K, Router, RoutingShape, Scoring, StackShape,
};
pub use recurrent::{Recurrence, Rule};
pub use rowwise::{Activation, Gate, Linear, Norm, NormKind, Residual};
