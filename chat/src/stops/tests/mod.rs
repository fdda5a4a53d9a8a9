mod inference;
mod matching;
