//! OpenAI's routes, with vLLM's extensions. Their error body is `ApiError`'s own.

mod arguments;
mod chat;
mod choice_options;
mod choices;
mod completions;
mod constraint;
mod conversation;
mod logprobs;
mod messages;
mod models;
mod options;
mod responses;
mod tokenize;
mod tools;
mod unsupported;

use utoipa_axum::routes;

pub(crate) use tokenize::{TokenizeRequest, Tokenized};

use crate::api::app::Routes;
use crate::api::inference::describe_generation;

pub(crate) fn routes() -> Routes {
    let generating = Routes::default()
        .routes(routes!(chat::create_chat_completion))
        .routes(routes!(completions::create_completion))
        .routes(routes!(responses::create_response));
    let refusals = [
        ("422", "An adapter cannot be imported or merged"),
        ("429", "One of the tenant's limits"),
        ("502", "An import's source failed"),
    ];
    describe_generation(generating, &refusals)
        .routes(routes!(models::list))
        .routes(routes!(models::show))
}
