mod parsing;
mod prompts;
