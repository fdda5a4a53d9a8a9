mod added_tokens;
mod classes;
mod encoding;
mod limits;
mod other_files;
