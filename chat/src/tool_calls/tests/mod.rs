mod arguments;
mod families;
mod parsing;
mod prompts;
mod slips;
