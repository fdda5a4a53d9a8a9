//! Grouped products.

pub struct Stack;

pub struct Routing;
