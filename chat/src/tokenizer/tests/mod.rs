mod added_tokens;
mod classes;
mod encoding;
mod limits;
