//! The admin API, under `/admin/v1`. Layers decide who may call what, not the handlers.

mod adapters;
mod aliases;
mod audit;
mod check;
mod deployments;
mod guards;
mod keys;
mod pins;
mod preview;
mod tagged;
mod tenants;
mod unloading;
mod upload;
mod usage;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, map_request};
use utoipa_axum::router::{UtoipaMethodRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

pub(crate) use guards::run_to_the_end;
use guards::{
    ManagedTenant, manage_tenant, refuse_body, refuse_unread_input, unless_database_is_down,
};

use crate::api::app::{App, Routes};
use crate::api::auth::admin_only;
use crate::services::publishing::MAX_UPLOAD_BYTES;

/// Only [`manage_tenant`] attaches one, so a handler that has it cannot have skipped the check.
type Managed = axum::Extension<ManagedTenant>;

pub(crate) fn routes() -> Routes {
    let for_anyone = Routes::default()
        .routes(routes!(keys::whoami))
        .route_layer(map_request(refuse_unread_input));
    for_admin()
        .nest("/tenants/{tenant}", for_managers())
        .route_layer(from_fn(unless_database_is_down))
        .route_layer(from_fn(run_to_the_end))
        .merge(for_anyone)
}

fn for_admin() -> Routes {
    Routes::default()
        .routes(routes!(tenants::create))
        .routes(routes!(tenants::read, tenants::patch, tenants::delete))
        .routes(bodiless(routes!(keys::rotate_admin_key)))
        .route_layer(map_request(refuse_unread_input))
        // Only the routes from here on take a query.
        .routes(routes!(tenants::list))
        .routes(routes!(audit::list_all))
        .route_layer(map_request(admin_only))
}

fn for_managers() -> Routes {
    let upload_limit = DefaultBodyLimit::max(MAX_UPLOAD_BYTES as usize);
    Routes::default()
        .routes(routes!(keys::create))
        .routes(routes!(keys::read, keys::delete))
        .routes(routes!(adapters::read, adapters::patch, adapters::delete))
        .routes(routes!(adapters::read_version, adapters::delete_version))
        .routes(routes!(adapters::roll_back))
        .routes(bodiless(routes!(unloading::unload)))
        .routes(bodiless(routes!(unloading::load)))
        .routes(routes!(preview::preview))
        .routes(bodiless(routes!(check::check)))
        .routes(bodiless(routes!(check::check_version)))
        .routes(routes!(aliases::read, aliases::put, aliases::delete))
        .routes(bodiless(routes!(aliases::roll_back)))
        .routes(bodiless(routes!(pins::read, pins::put, pins::delete)))
        .routes(bodiless(routes!(pins::preload)))
        .routes(routes!(
            deployments::read,
            deployments::put,
            deployments::delete
        ))
        .route_layer(map_request(refuse_unread_input))
        // Only the routes from here on take a query.
        .routes(routes!(keys::list))
        .routes(routes!(adapters::list))
        .routes(routes!(upload::upload).layer(upload_limit))
        .routes(routes!(adapters::list_versions))
        .routes(routes!(aliases::list))
        .routes(routes!(aliases::history))
        .routes(routes!(deployments::list))
        .routes(routes!(pins::list))
        .routes(routes!(usage::read))
        .routes(routes!(audit::list))
        .route_layer(map_request(manage_tenant))
}

fn bodiless(routes: UtoipaMethodRouter<App>) -> UtoipaMethodRouter<App> {
    routes.map(|methods| methods.route_layer(map_request(refuse_body)))
}
