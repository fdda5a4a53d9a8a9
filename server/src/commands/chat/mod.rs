//! `loraloom chat`: a conversation, from a terminal, a pipe or one argument.

mod reply;

use std::io::{self, IsTerminal};

use anyhow::Context;
use reqwest::{Method, Url};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::api::own_tenant;
use super::client::{Client, ServerArgs};
use super::exit::Exit;
use super::{deployment, terminal};
use reply::Reply;

#[derive(clap::Args)]
pub(super) struct ChatArgs {
    /// Send this one message [default: each line of the input is one]
    message: Option<String>,

    /// NAME, NAME/VERSION, NAME@ALIAS or a base model [default: the deployment's own]
    #[arg(long, value_name = "ADAPTER")]
    model: Option<String>,

    /// Call this deployment [default: the base model's]
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,

    /// Start the conversation with this system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,

    /// The most tokens in a reply [default: the model's own]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,

    /// 0 always takes the likeliest token [default: the model's own]
    #[arg(long, value_name = "NUMBER", value_parser = parse_temperature)]
    temperature: Option<f64>,

    /// Print each reply as one line of JSON, once it has ended
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    server: ServerArgs,
}

/// JSON would turn `nan` and `inf` into null, which means the default.
fn parse_temperature(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|it: &f64| it.is_finite());
    number.ok_or("write a number, such as 0.7")
}

pub(super) async fn run(args: ChatArgs) -> anyhow::Result<()> {
    let client = args.server.client()?;
    // A wrong key or address shows here, before anything has been typed.
    let tenant = own_tenant(&client).await?;
    let mut path = vec!["v1", "chat", "completions"];
    if let Some(name) = &args.deployment {
        path.splice(..0, deployment::path(&tenant, name));
    }
    let mut chat = Chat {
        url: client.url(&path)?,
        client,
        args: &args,
        history: Vec::new(),
    };
    match &args.message {
        Some(message) => chat.turn(message, std::future::pending()).await,
        None if io::stdin().is_terminal() => chat.converse().await,
        None => chat.read_lines().await,
    }
}

struct Chat<'a> {
    client: Client,
    url: Url,
    args: &'a ChatArgs,
    history: Vec<Value>,
}

impl Chat<'_> {
    async fn read_lines(&mut self) -> anyhow::Result<()> {
        let mut lines = io::stdin().lines();
        while let Some(line) = block_in_place(|| lines.next()) {
            let line = line.context("cannot read the input")?;
            if !line.trim().is_empty() {
                self.turn(&line, std::future::pending()).await?;
            }
        }
        Ok(())
    }

    async fn converse(&mut self) -> anyhow::Result<()> {
        // The prompt must reach the terminal even if the replies go to a file.
        let config = Config::builder().behavior(Behavior::PreferTerm);
        let mut editor = DefaultEditor::with_config(config.auto_add_history(true).build())?;
        terminal::remark("Ctrl-C cuts a reply short, /clear starts again, and Ctrl-D leaves.");
        loop {
            let line = match block_in_place(|| editor.readline("> ")) {
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(()),
                line => line.context("cannot read the terminal")?,
            };
            match line.trim() {
                "" => {}
                "/exit" => return Ok(()),
                "/clear" => self.history.clear(),
                _ => self.typed_turn(&line).await?,
            }
        }
    }

    /// Reports a failure and goes on, unless the next message would fail in the same way.
    async fn typed_turn(&mut self, message: &str) -> anyhow::Result<()> {
        let interrupt = async { _ = tokio::signal::ctrl_c().await };
        let Err(error) = self.turn(message, interrupt).await else {
            return Ok(());
        };
        let exit = Exit::of(&error);
        if matches!(exit, Exit::Denied | Exit::NotFound | Exit::OutputClosed) {
            return Err(error);
        }
        terminal::report(&error);
        if exit == Exit::Refused && !self.history.is_empty() {
            terminal::remark("If the conversation is too long, /clear starts again.");
        }
        Ok(())
    }

    /// A turn that fails, or is interrupted before its first word, stays out of the history.
    async fn turn(
        &mut self,
        message: &str,
        interrupt: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (args, asked) = (self.args, json!({"role": "user", "content": message}));
        let system = (args.system.as_ref()).map(|text| json!({"role": "system", "content": text}));
        let messages = system.iter().chain(&self.history).chain([&asked]);
        let body = json!({
            "model": args.model,
            "messages": Vec::from_iter(messages),
            "max_tokens": args.max_tokens,
            "temperature": args.temperature,
            "stream": true,
            "stream_options": {"include_usage": true},
        });
        let request = self.client.request_url(Method::POST, self.url.clone());
        let mut reply = Reply::new(!args.json);
        let outcome = tokio::select! {
            outcome = reply.read(&self.client, request.json(&body)) => outcome,
            () = interrupt => Ok(()),
        };
        reply.end_line()?;
        outcome?;
        match args.json {
            true => terminal::print_json(&serde_json::to_string(&reply)?)?,
            false => terminal::remark(reply.summary()),
        }
        if let Some(answer) = reply.into_message() {
            self.history.extend([asked, answer]);
        }
        Ok(())
    }
}
